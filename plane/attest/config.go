package attest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"mesh.internal/onboarding/api/yamlslip"
)

// Config is the plane's identity configuration. Its zero value trusts nobody.
type Config struct {
	// AWS says which AWS accounts to trust.
	AWS AWSConfig `yaml:"aws,omitempty"`
	// GCP says which Google Cloud projects to trust.
	GCP GCPConfig `yaml:"gcp,omitempty"`
	// Azure says which Azure subscriptions to trust.
	Azure AzureConfig `yaml:"azure,omitempty"`
	// JWT says which OIDC issuers to trust. Tetrate has these under `workloads.authentication.jwt`.
	JWT    JWTConfig `yaml:"jwt,omitempty"`
	Rebind Rebind    `yaml:"rebind,omitempty"`
	// EndpointRoots are PEM root certificates, besides the system's, for the plane's calls to clouds and issuers.
	EndpointRoots string `yaml:"endpointRoots,omitempty"`

	// Transport replaces the network.
	Transport http.RoundTripper `yaml:"-"`
}

// Rebind says when an identity that is bound to a key may move to another.
type Rebind struct {
	// Policy is `newDisk`, the default, to accept a new key once the cloud's API shows a new boot disk, or `never`.
	Policy RebindPolicy `yaml:"policy,omitempty"`
	// AfterAbsence also accepts a new key once the old one has had no registration for this long.
	AfterAbsence time.Duration `yaml:"afterAbsence,omitempty"`
}

// RebindPolicy says whether a re-imaged host may return without an operator.
type RebindPolicy string

// The values of RebindPolicy.
const (
	RebindNewDisk RebindPolicy = "newDisk"
	RebindNever   RebindPolicy = "never"
)

// UnmarshalYAML lets a policy stand for the whole object.
func (r *Rebind) UnmarshalYAML(decode func(any) error) error {
	type rebind Rebind
	return scalarOr(decode, (*string)(&r.Policy), (*rebind)(r))
}

// scalarOr decodes a scalar, exactly as written, or else an object.
func scalarOr[T any](decode func(any) error, scalar *string, object *T) error {
	if decode(scalar) == nil {
		return nil
	}
	return decode(object)
}

// LoadConfig reads and checks a configuration file.
func LoadConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the identity configuration: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigSize+1))
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the identity configuration: %w", err)
	}
	config, err := parseConfig(text)
	if err != nil {
		return Config{}, fmt.Errorf("cannot use the identity configuration %s: %.4000s", path, err.Error())
	}
	return config, nil
}

// The decoder compares every key of a map with every other, and reports each pair that is equal.
const maxConfigSize, maxConfigKeys = 1 << 20, 256

func checkKeys(node *yaml.Node) error {
	if node.Kind == yaml.MappingNode {
		if keys := len(node.Content) / 2; keys > maxConfigKeys {
			return fmt.Errorf("line %d: a map has %d keys, and the limit is %d; check that it is the right file", node.Line, keys, maxConfigKeys)
		}
		lines := map[string]int{}
		for pair := range slices.Chunk(node.Content, 2) {
			if first := lines[pair[0].Value]; first != 0 {
				return fmt.Errorf("line %d: %.80s is already set on line %d; keep one of the two", pair[0].Line, pair[0].Value, first)
			}
			lines[pair[0].Value] = pair[0].Line
		}
	}
	for _, child := range node.Content {
		if err := checkKeys(child); err != nil {
			return err
		}
	}
	return nil
}

func parseConfig(text []byte) (Config, error) {
	if len(text) > maxConfigSize {
		return Config{}, fmt.Errorf("it is too large, and the limit is %d MiB; check that it is the right file", maxConfigSize>>20)
	}
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var root yaml.Node
		// The decoder below reports what cannot be parsed.
		if documents.Decode(&root) != nil {
			break
		}
		if err := checkKeys(&root); err != nil {
			return Config{}, err
		}
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	var config Config
	if err := decoder.Decode(&config); err != nil && !errors.Is(err, io.EOF) {
		return Config{}, yamlslip.Explain(err, string(text))
	}
	var more *Config
	if err := decoder.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return Config{}, errors.New("it holds more than one document; merge them")
	}
	return config, config.validate()
}

func (c Config) validate() error {
	var p problems
	c.AWS.check(&p)
	c.GCP.check(&p)
	c.Azure.check(&p)
	c.JWT.check(&p)
	p.certificates("endpointRoots", c.EndpointRoots)
	switch policy := c.Rebind.Policy; {
	case policy != "" && policy != RebindNewDisk && policy != RebindNever:
		p.add("rebind.policy", "%q is not newDisk or never", policy)
	case c.Rebind.AfterAbsence < 0:
		p.add("rebind.afterAbsence", "must not be negative")
	case c.Rebind.AfterAbsence > 0 && policy == RebindNever:
		p.add("rebind.afterAbsence", "contradicts the policy never; remove one of them")
	}
	return errors.Join(p...)
}

// enabled reads a switch that is on unless it is set.
func enabled(setting *bool) bool { return setting == nil || *setting }

// problems collects all that is wrong with a configuration, each with its field.
type problems []error

func (p *problems) add(field, format string, args ...any) {
	*p = append(*p, fmt.Errorf("%s: %s", field, fmt.Sprintf(format, args...)))
}

func (p *problems) match(field, value string, pattern *regexp.Regexp, want string) {
	if !pattern.MatchString(value) {
		p.add(field, "%q is not %s", value, want)
	}
}

func (p *problems) unique(field, value string, seen map[string]bool) {
	if seen[value] {
		p.add(field, "%q is listed twice", value)
	}
	seen[value] = true
}

func (p *problems) endpoint(field, value string) {
	if value != "" && !isHTTPS(value) {
		p.add(field, "%q is not an https:// URL", value)
	}
}

func (p *problems) certificates(field, text string) {
	if _, err := ParseCertificates([]byte(text)); text != "" && err != nil {
		p.add(field, "%v", err)
	}
}

func isHTTPS(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Scheme == "https" && parsed.Host != ""
}
