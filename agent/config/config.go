// Package config reads the agent's settings: Tetrate's OnboardingConfiguration
// and AgentConfiguration documents, the plane's roots and the join token. It
// accepts a document however an editor saved it, and refuses one whose meaning
// is in doubt.
package config

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"mesh.internal/onboarding/api/jointoken"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// The files that are read when nothing names others. They need not exist.
const (
	DefaultOnboardingFile = "/etc/onboarding-agent/onboarding.config.yaml"
	DefaultAgentFile      = "/etc/onboarding-agent/agent.config.yaml"
	DefaultRootCertsFile  = "/etc/onboarding-agent/ca.pem"
	DefaultJoinTokenFile  = "/etc/onboarding-agent/join-token" //nolint:gosec // A path.
)

// The environment variables whose texts go into Sources.
const (
	EnvOnboarding = "ONBOARDING_CONFIG"
	EnvAgent      = "AGENT_CONFIG"
	EnvRootCerts  = "ONBOARDING_AGENT_ROOT_CERTS"
	EnvJoinToken  = "ONBOARDING_JOIN_TOKEN" //nolint:gosec // A name.
)

const (
	apiVersion = "config.agent.onboarding.tetrate.io/v1alpha1"
	maxSize    = 1 << 20
)

// ErrUnconfigured means that nothing names the plane or the group.
var ErrUnconfigured = errors.New("the agent is not configured")

// Sources says where the settings are. A file other than the default wins over
// the environment's text, which wins over the default file. An empty path means
// the default.
type Sources struct {
	OnboardingFile, AgentFile, JoinTokenFile, RootCertsFile string
	OnboardingText, AgentText, JoinTokenText, RootCertsText string
	WorkloadsDir                                            string
}

// Config is the effective configuration, with defaults filled in.
type Config struct {
	Onboarding Onboarding `json:"onboarding"`
	Agent      Agent      `json:"agent"`
	// Workloads is set only for showing a host that has several.
	Workloads map[string]WorkloadConfig `json:"workloads,omitempty"`
	// Token is nil when there is none.
	Token *onboardingv1.JoinToken `json:"-"`
	// RootCerts are the roots by which to verify the plane, if any were given.
	RootCerts []*x509.Certificate `json:"-"`
}

// Load reads and checks every source. With ErrUnconfigured it still returns
// all that it read.
func Load(sources Sources) (Config, error) {
	config, sharedErr := LoadShared(sources)
	token, tokenErr := LoadToken(sources)
	if err := errors.Join(sharedErr, tokenErr); err != nil {
		return Config{}, err
	}
	config.Token = token
	err := config.Onboarding.complete(token)
	return config, err
}

// ReadFile parses one more of the owner's files, within the same limit and however an editor saved it.
func ReadFile[T any](path string, parse func(path, text string) (T, error)) (T, error) {
	return load(input{file: path}, parse)
}

// input is one text and the places it can come from.
type input struct {
	file, defaultFile string
	variable, text    string
}

func load[T any](in input, parse func(origin, text string) (T, error)) (T, error) {
	var zero T
	origin, raw, err := in.read()
	if err != nil {
		return zero, err
	}
	if len(raw) > maxSize {
		return zero, fmt.Errorf("cannot read %s: it is larger than 1 MiB; check that it is the right one", origin)
	}
	text, err := toUTF8(raw)
	if err != nil {
		return zero, fmt.Errorf("cannot read %s: %w", origin, err)
	}
	return parse(origin, text)
}

func (in input) read() (origin string, raw []byte, err error) {
	named := in.file != "" && in.file != in.defaultFile
	if !named && strings.TrimSpace(in.text) != "" {
		return "$" + in.variable, []byte(in.text), nil
	}
	origin = in.defaultFile
	if named {
		origin = in.file
	}
	file, err := os.Open(origin)
	if !named && errors.Is(err, fs.ErrNotExist) {
		return origin, nil, nil
	}
	if err == nil {
		defer file.Close()
		raw, err = io.ReadAll(io.LimitReader(file, maxSize+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return "", nil, fmt.Errorf("cannot read %s: %w; check the path and its permissions", origin, pathErr.Err)
	}
	return origin, raw, err
}

func parseToken(origin, text string) (*onboardingv1.JoinToken, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	token, err := jointoken.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", origin, err)
	}
	return token, nil
}
