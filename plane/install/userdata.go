package install

import (
	"bytes"
	"fmt"
	"net"
	"strconv"

	"go.yaml.in/yaml/v3"
)

const (
	configDir   = "/etc/onboarding-agent"
	installUnit = "onboarding-install.service"
)

// Host is what a new host is told.
type Host struct {
	Endpoint         string
	TrustBundle      []byte
	Namespace, Group string
	// Token is empty for a host that proves its cloud identity.
	Token string
}

type cloudConfig struct {
	WriteFiles []cloudFile `yaml:"write_files"`
	RunCmd     []string    `yaml:"runcmd"`
}

type cloudFile struct {
	Path        string `yaml:"path"`
	Permissions string `yaml:"permissions"`
	Content     string `yaml:"content"`
}

// UserData returns the cloud-init document that takes a host into the mesh.
// The download is left to a unit that retries, so cloud-init finishes even
// while the plane is down.
func UserData(host Host) ([]byte, error) {
	config, err := onboardingConfig(host)
	if err != nil {
		return nil, err
	}
	files := []cloudFile{{configDir + "/onboarding.config.yaml", "0644", string(config)}}
	rootsFile := ""
	if roots := certificates(host.TrustBundle); roots != "" {
		rootsFile = configDir + "/ca.pem"
		// First, so that an agent already running never sees the config without it.
		files = append([]cloudFile{{rootsFile, "0644", roots}}, files...)
	}
	if host.Token != "" {
		files = append([]cloudFile{{configDir + "/join-token", "0600", host.Token + "\n"}}, files...)
	}
	files = append(files,
		cloudFile{configDir + "/fetch-installer.sh", "0644", fetchScript(host.Endpoint, rootsFile) + "\n"},
		cloudFile{"/etc/systemd/system/" + installUnit, "0644", installUnitFile},
	)
	document, err := marshal(cloudConfig{WriteFiles: files, RunCmd: []string{
		// cloud-init syncs nothing, and does not write again what a power cut has emptied.
		"sync " + configDir + "/* /etc/systemd/system/" + installUnit,
		"systemctl daemon-reload",
		// A baked image has the agent already.
		"if [ -x /usr/bin/onboarding-agent ]; then unit=onboarding-agent.service; else unit=" + installUnit + "; fi",
		"systemctl --no-block enable --now $unit",
	}})
	return append([]byte("#cloud-config\n"), document...), err
}

const installUnitFile = `[Unit]
Description=Install onboarding-agent from the plane
After=network.target
StartLimitIntervalSec=0

[Service]
EnvironmentFile=-` + configDir + `/proxy.env
RuntimeDirectory=onboarding-install
WorkingDirectory=/run/onboarding-install
ExecStart=/bin/sh -ec 'sh ` + configDir + `/fetch-installer.sh; sh install.sh; systemctl --quiet disable %n'
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
`

func onboardingConfig(host Host) ([]byte, error) {
	var config struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string `yaml:"kind"`
		Endpoint   struct {
			Host string `yaml:"host"`
			Port uint64 `yaml:"port"`
		} `yaml:"onboardingEndpoint"`
		Group struct {
			Namespace string `yaml:"namespace"`
			Name      string `yaml:"name"`
		} `yaml:"workloadGroup"`
	}
	config.APIVersion, config.Kind = "config.agent.onboarding.tetrate.io/v1alpha1", "OnboardingConfiguration"
	config.Group.Namespace, config.Group.Name = host.Namespace, host.Group
	name, port, err := net.SplitHostPort(host.Endpoint)
	if err == nil {
		config.Endpoint.Host = name
		config.Endpoint.Port, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the plane's endpoint %q, which must be HOST:PORT: %w", host.Endpoint, err)
	}
	return marshal(config)
}

func marshal[T any](document T) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(document); err != nil {
		return nil, fmt.Errorf("cannot write the user data: %w", err)
	}
	return text.Bytes(), nil
}
