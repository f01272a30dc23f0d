package bootfiles

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/versions"
)

func TestBootConfigThatCouldNotRunIsRefused(t *testing.T) {
	type config = onboardingv1.BootConfig
	programs.Check(t, Check(newMesh(t).config))
	for want, spoil := range map[string]func(*config){
		"mesh roots":           func(c *config) { c.MeshRoots = nil },
		"upgrade it":           func(c *config) { c.Sidecar.Mode = 99 },
		"not a valid name":     func(c *config) { c.Sidecar.Namespace = "../shop" },
		"not an IP address":    func(c *config) { c.Sidecar.Address = "vm" },
		"istiod's address":     func(c *config) { c.Sidecar.IstiodAddress = "istiod" },
		"environment variable": func(c *config) { c.Sidecar.Environment = map[string]string{"A=B": "c"} },
		"not a JSON object":    func(c *config) { c.Sidecar.ProxyConfig = "null" },
		"not a log level":      func(c *config) { c.Injection = &onboardingv1.Injection{ProxyConfig: "{}", LogLevel: "info --other"} },
		"the name of a CA":     func(c *config) { c.Injection = &onboardingv1.Injection{ProxyConfig: "{}", TunneledCa: "ca/other"} },
	} {
		c := newMesh(t).config
		spoil(c)
		if err := Check(c); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPlaneChoosesNoPathOnTheHost(t *testing.T) {
	m := newMesh(t)
	m.config.Sidecar.ProxyConfig = `{"concurrency": 7, "binaryPath": "/planted", "customConfigFile": "/planted", "configPath": "/planted",
		"proxyBootstrapTemplatePath": "/planted", "proxyMetadata": {"LD_PRELOAD": "/planted"}}`
	m.config.Sidecar.Environment = map[string]string{"TEAM": "shop", "LD_PRELOAD": "/planted", "PATH": "/planted", "OUTPUT_CERTS": "/planted", "ISTIO_BOOTSTRAP": "/planted"}
	launch, err := m.newFiles().Launch(m.config, versions.Sidecar{}, false)
	programs.Check(t, err)
	if env := strings.Join(launch.Env, "\n"); strings.Contains(env, "/planted") || !strings.Contains(env, `"concurrency":7`) || !slices.Contains(launch.Env, "TEAM=shop") {
		t.Errorf("the environment is\n%s", env)
	}
}

func TestWhichAddressASidecarTakesForItsOwn(t *testing.T) {
	const entry, local = "10.0.0.1", "192.168.0.2"
	for name, c := range map[string]struct {
		mode                   onboardingv1.Mode
		local                  string
		workload               bool
		wantInstance, wantHost string
	}{
		"on a plain host":              {onboardingv1.Mode_MODE_EXPLICIT, "", false, entry, entry},
		"behind a gateway":             {onboardingv1.Mode_MODE_TRANSPARENT, local, false, entry, local},
		"there, where Envoy must bind": {onboardingv1.Mode_MODE_EXPLICIT, local, false, local, local},
		"of one of a host's workloads": {onboardingv1.Mode_MODE_TRANSPARENT, local, true, local, entry},
	} {
		m := newMesh(t)
		f := m.newFiles()
		m.config.Sidecar.Mode, f.local.Address = c.mode, c.local
		if c.workload {
			f = f.InNetwork("never entered")
		}
		launch, err := f.Launch(m.config, versions.Sidecar{}, false)
		if err != nil || !slices.Contains(launch.Env, "INSTANCE_IP="+c.wantInstance) || !slices.Contains(launch.Env, "HOST_IP="+c.wantHost) {
			t.Errorf("%s: got %q, %v", name, launch.Env, err)
		}
	}
}
