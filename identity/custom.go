package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	credentialService = "tetrateio.api.onboarding.private.component.agent.plugin.credential.v1alpha1.CredentialPlugin" //nolint:gosec // A name.
	hostInfoService   = "tetrateio.api.onboarding.private.component.agent.plugin.hostinfo.v1alpha1.HostInfoPlugin"
	maxToken          = 16 << 10
)

var compactJWT = regexp.MustCompile(`^[\w-]+\.[\w-]+\.[\w-]+$`)

// Credential is one source of a JWT. Exactly one field is set.
type Credential struct {
	// File is read afresh for each proof.
	File   string
	Plugin *Plugin
}

// custom is an identity that the host's owner supplies.
type custom struct {
	credentials []func(ctx context.Context, audience string) (string, error)
	hostInfo    *pluginRunner
	audience    string
}

func newCustom(config Config) *custom {
	c := &custom{audience: config.Audience}
	for _, credential := range config.Credentials {
		if credential.Plugin != nil {
			c.credentials = append(c.credentials, newPluginRunner(*credential.Plugin, config).token)
			continue
		}
		c.credentials = append(c.credentials, func(context.Context, string) (string, error) { return readToken(credential.File) })
	}
	if config.HostInfo != nil {
		c.hostInfo = newPluginRunner(*config.HostInfo, config)
	}
	return c
}

// evidence starts at the attempt's credential, and passes over any that fail.
func (c *custom) evidence(ctx context.Context, planeName string, attempt int) (*onboardingv1.Evidence, error) {
	var failures []error
	for i := range c.credentials {
		token, err := c.credentials[(max(attempt, 0)+i)%len(c.credentials)](ctx, cmp.Or(c.audience, planeName))
		if err == nil {
			return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Jwt{Jwt: &onboardingv1.JWTEvidence{Token: token}}}, nil
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

func readToken(path string) (string, error) {
	// Without O_NONBLOCK, opening a pipe would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", fmt.Errorf("cannot read the JWT: %w", err)
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("cannot read the JWT: %s is not a regular file", path)
	}
	text, err := io.ReadAll(io.LimitReader(file, maxToken+1))
	if err != nil {
		return "", fmt.Errorf("cannot read the JWT: %w", err)
	}
	token, err := parseToken(string(text))
	if err != nil {
		return "", fmt.Errorf("cannot use the content of %s: %w", path, err)
	}
	return token, nil
}

// parseToken keeps a secret of some other kind from being sent by mistake.
func parseToken(text string) (string, error) {
	if len(text) > maxToken {
		return "", fmt.Errorf("it is longer than %d bytes", maxToken)
	}
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if !compactJWT.MatchString(text) {
		return "", errors.New("it is not a signed JWT, which is three base64url parts joined by dots")
	}
	return text, nil
}

func (p *pluginRunner) token(ctx context.Context, audience string) (token string, err error) {
	type reply struct {
		Credential     struct{ Token string }
		ExpiresAt      time.Time
		SnakeExpiresAt time.Time `json:"expires_at"`
	}
	err = call(ctx, p, credentialService, "GetCredential", map[string]string{"audience": audience}, func(r reply) (err error) {
		switch expiry := cmp.Or(r.ExpiresAt, r.SnakeExpiresAt); {
		case r.Credential.Token == "":
			return errors.New("its reply has no credential.token")
		case expiry.IsZero():
			return errors.New("its reply has no expiresAt")
		case expiry.Before(time.Now()):
			return fmt.Errorf("its credential expired at %s", expiry.Format(time.RFC3339))
		}
		if token, err = parseToken(r.Credential.Token); err != nil {
			return fmt.Errorf("its credential.token is unusable: %w", err)
		}
		return nil
	})
	return token, err
}

func (c *custom) describe(ctx context.Context) (host Host, err error) {
	if c.hostInfo == nil {
		return Host{}, nil
	}
	type reply struct {
		Host struct {
			Addresses []struct{ IP, Type string }
			Locality  string
		}
	}
	err = call(ctx, c.hostInfo, hostInfoService, "GetHostInfo", map[string]string{}, func(r reply) error {
		host.Locality = r.Host.Locality
		for i, address := range r.Host.Addresses {
			reach := onboardingv1.Address_Type(onboardingv1.Address_Type_value["TYPE_"+address.Type])
			if reach == onboardingv1.Address_TYPE_UNSPECIFIED {
				return fmt.Errorf("its host.addresses[%d].type is %.20q, not VPC or INTERNET", i, address.Type)
			}
			if err := host.addAddress(address.IP, reach); err != nil {
				return fmt.Errorf("its host.addresses[%d].ip is wrong: %w", i, err)
			}
		}
		if len(host.Addresses) == 0 {
			return errors.New("its reply has no host.addresses")
		}
		return nil
	})
	if err != nil {
		return Host{}, err
	}
	return host, nil
}
