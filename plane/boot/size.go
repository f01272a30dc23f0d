package boot

import (
	"encoding/json"
	"fmt"
)

const (
	// maxSidecarSize bounds what a host is sent and stores.
	maxSidecarSize = 96 << 10
	// maxVariableSize is the kernel's limit on one environment variable, less room for the agent's paths and ports.
	maxVariableSize = 128<<10 - 2<<10
)

// variableSize returns the length of PROXY_CONFIG, in which the agent passes the
// proxy config with the environment inside it. Escaping can make that six times as long.
func variableSize(proxyConfig string, environment map[string]string) int {
	return len(proxyConfig) + escapedSize(environment)
}

func escapedSize(environment map[string]string) int {
	encoded, _ := json.Marshal(environment)
	return len(encoded)
}

func checkVariable(size int, what string) error {
	if size > maxVariableSize {
		return fmt.Errorf("the proxy config and %s take %d bytes once escaped as JSON, and the limit is %d; shorten proxyMetadata or the labels",
			what, size, maxVariableSize)
	}
	return nil
}

// CheckLabels says so if the labels that HostLabels accepted make a host's proxy config too long to start.
func (t *Template) CheckLabels(accepted map[string]string) error {
	if len(accepted) == 0 {
		return nil
	}
	added := escapedSize(labelEnvironment(Labels(t.group, accepted))) - escapedSize(labelEnvironment(Labels(t.group, nil)))
	return checkVariable(t.variableSize+added, "the host's own labels")
}
