// Package bootfiles turns a boot config into the files and the command line of
// pilot-agent, and reads back what pilot-agent makes of them. Every path is
// chosen here, and none by the plane.
package bootfiles

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/sidecar/configdump"
	"mesh.internal/onboarding/sidecar/hostsfile"
	"mesh.internal/onboarding/sidecar/runner"
	"mesh.internal/onboarding/sidecar/tunnel"
	"mesh.internal/onboarding/sidecar/versions"
)

// Local holds the host's own settings that take a restart of the sidecar to change.
type Local struct {
	StatusPort       uint16 `json:"statusPort"`
	AdminPort        uint16 `json:"adminPort"`
	Stdout           string `json:"stdout,omitempty"`
	Stderr           string `json:"stderr,omitempty"`
	ApplicationGroup string `json:"applicationGroup,omitempty"`
	// Address is the host's own, where the entry has one that a NAT gateway holds. For one of several workloads it is that of its network namespace.
	Address string `json:"address,omitempty"`
}

var (
	dnsName  = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`)
	variable = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)
)

// Check returns why a boot config could not run a sidecar.
func Check(config *onboardingv1.BootConfig) error {
	sidecar := config.GetSidecar()
	if _, err := roots.Parse(config.GetMeshRoots()); err != nil {
		return fmt.Errorf("its mesh roots cannot be read: %w", err)
	}
	if mode := sidecar.GetMode(); mode < onboardingv1.Mode_MODE_TRANSPARENT || mode > onboardingv1.Mode_MODE_PROXYLESS {
		return fmt.Errorf("this agent does not know mode %s; upgrade it", mode)
	}
	for _, name := range []string{sidecar.GetName(), sidecar.GetNamespace(), sidecar.GetServiceAccount(), sidecar.GetClusterDomain(), sidecar.GetIstiodName()} {
		if len(name) > 253 || !dnsName.MatchString(name) {
			return fmt.Errorf("%.80q is not a valid name", name)
		}
	}
	if _, err := netip.ParseAddr(sidecar.GetAddress()); err != nil {
		return fmt.Errorf("%.50q is not an IP address", sidecar.GetAddress())
	}
	if _, _, err := net.SplitHostPort(cmp.Or(sidecar.GetIstiodAddress(), ":")); err != nil {
		return fmt.Errorf("istiod's address is not valid: %w", err)
	}
	return errors.Join(checkSettings(sidecar.GetProxyConfig(), sidecar.GetEnvironment()), CheckInjection(config.GetInjection()))
}

func checkSettings(proxyConfig string, environment map[string]string) error {
	for name, value := range environment {
		if !variable.MatchString(name) || strings.ContainsRune(value, 0) {
			return fmt.Errorf("%.80q cannot be an environment variable", name)
		}
	}
	if fields := map[string]json.RawMessage(nil); json.Unmarshal([]byte(proxyConfig), &fields) != nil || fields == nil {
		return errors.New("its proxy config is not a JSON object")
	}
	return nil
}

// Launch returns how to start a sidecar whose boot config has passed Check. With
// allocate, istiod matches a ServiceEntry that has no address by one that it makes up.
func (f Files) Launch(config *onboardingv1.BootConfig, binary versions.Sidecar, allocate bool) (runner.Launch, error) {
	sidecar, metadata := config.GetSidecar(), maps.Clone(config.Environment())
	maps.DeleteFunc(metadata, func(name, _ string) bool { return onboardingv1.ReservedVariable(name) })
	proxyConfig, err := f.proxyConfig(config, binary, metadata)
	if err != nil {
		return runner.Launch{}, err
	}
	// A tracer's address may name HOST_IP, where a pod finds its node's collector.
	env := map[string]string{"PROXY_XDS_DEBUG_VIA_AGENT": "false", "HOST_IP": cmp.Or(f.local.Address, sidecar.GetAddress())}
	if f.network != "" {
		env["HOST_IP"] = sidecar.GetAddress()
	}
	if name := config.GetInjection().GetTunneledCa(); name != "" {
		env["CA_ADDR"] = tunnel.CATarget(f.local.StatusPort, name)
	}
	maps.Copy(env, metadata)
	maps.Copy(env, map[string]string{
		"PATH":         "/usr/local/bin:/usr/bin:/bin",
		"POD_NAME":     sidecar.GetName(),
		"INSTANCE_IP":  sidecar.GetAddress(),
		"PROXY_CONFIG": proxyConfig,
		"ISTIOD_SAN":   sidecar.GetIstiodName(),
		"XDS_ROOT_CA":  f.path(rootsFile), "CA_ROOT_CA": f.path(rootsFile),
		"PROV_CERT": f.path(certsDir), "OUTPUT_CERTS": f.path(certsDir),
		"GRPC_XDS_BOOTSTRAP": f.path(certsDir, bootstrapName),
		// The agent has asked the cloud already, and a look-up can take 5 s.
		"CLOUD_PLATFORM": "none",
	})
	if sidecar.GetMode() != onboardingv1.Mode_MODE_PROXYLESS {
		maps.Copy(env, hostsfile.Environment(f.local.StatusPort, allocate))
		// Nothing reads that file here, and pilot-agent exits if the disk cannot take it.
		env["GRPC_XDS_BOOTSTRAP"] = ""
	}
	// In explicit mode Envoy binds this address. With the host's, istiod would give one of several workloads its neighbour's policies.
	if sidecar.GetMode() == onboardingv1.Mode_MODE_EXPLICIT && f.local.Address != "" || f.network != "" {
		env["INSTANCE_IP"] = f.local.Address
	}
	launch := runner.Launch{
		Path: binary.PilotAgent, Dir: f.path(workDir), Account: f.account, Stdout: f.local.Stdout, Stderr: f.local.Stderr,
		StopTimeout: StopTimeout(config), Scratch: f.scratch(),
		// The status port, which would serve profiles, listens on every address.
		Args: []string{"proxy", "sidecar", "--profiling=false", "--domain=" + sidecar.GetNamespace() + ".svc." + sidecar.GetClusterDomain()},
	}
	launch.Args = append(launch.Args, logArguments(config.GetInjection())...)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		launch.Env = append(launch.Env, name+"="+env[name])
	}
	return launch, nil
}

func (f Files) proxyConfig(config *onboardingv1.BootConfig, binary versions.Sidecar, metadata map[string]string) (string, error) {
	sidecar := config.GetSidecar()
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(config.ProxyConfig()), &fields); err != nil {
		return "", err
	}
	delete(fields, "customConfigFile")
	for name, value := range map[string]string{
		"binaryPath":                 binary.Envoy,
		"proxyBootstrapTemplatePath": binary.BootstrapTemplate,
		"configPath":                 f.configPath(sidecar.GetMode()),
		"discoveryAddress":           cmp.Or(sidecar.GetIstiodAddress(), tunnel.Address(f.local.StatusPort)),
	} {
		fields[name], _ = json.Marshal(value)
	}
	fields["statusPort"] = strconv.AppendUint(nil, uint64(f.local.StatusPort), 10)
	fields["proxyAdminPort"] = strconv.AppendUint(nil, uint64(f.local.AdminPort), 10)
	if sidecar.GetMode() != onboardingv1.Mode_MODE_PROXYLESS {
		fields["proxyStatsMatcher"] = withRejectionStats(fields["proxyStatsMatcher"])
	}
	fields["proxyMetadata"], _ = json.Marshal(metadata)
	text, err := json.Marshal(fields)
	return string(text), err
}

// withRejectionStats adds to the group's ProxyStatsMatcher, all of whose fields are lists of strings.
func withRejectionStats(given json.RawMessage) json.RawMessage {
	var lists map[string][]string
	if json.Unmarshal(given, &lists) != nil || lists == nil {
		lists = map[string][]string{}
	}
	// Istio takes either spelling, but not both at once.
	lists["inclusionRegexps"] = slices.Concat(lists["inclusionRegexps"], lists["inclusion_regexps"], []string{configdump.ExtraStats, configdump.RequestStats})
	delete(lists, "inclusion_regexps")
	text, _ := json.Marshal(lists)
	return text
}

// StopTimeout returns how long a sidecar may drain before it is killed.
func StopTimeout(boot *onboardingv1.BootConfig) time.Duration {
	const toExit, longest = 5 * time.Second, time.Hour
	var config struct {
		Drain string `json:"terminationDrainDuration"`
	}
	_ = json.Unmarshal([]byte(boot.ProxyConfig()), &config)
	drain, _ := time.ParseDuration(config.Drain)
	return max(min(drain, longest)+toExit, runner.DefaultStopTimeout)
}
