package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	// DefaultWorkloadsDir has NAME.yaml for each of a host's several workloads, and NAME.token for one that joins by a token.
	DefaultWorkloadsDir = "/etc/onboarding-agent/workloads"

	workloadKind, workloadAPIVersion = "WorkloadConfiguration", "onboarding.mesh.internal/v1alpha1"
	maxUnits, maxLoopbackPorts       = 16, 64
	// Istio's ports and the agent's are in this range, in every network namespace.
	firstOwnPort, lastOwnPort = 15000, 15299
	// FirstStatusPort and the number of a workload give the host's port for its sidecar's metrics.
	FirstStatusPort = 15200
)

// WorkloadConfig is a WorkloadConfiguration: one of a host's several workloads, which has a network namespace of its own.
type WorkloadConfig struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Group is the WorkloadGroup to join. By default it comes from the workload's token. With no token, the plane is that of the host's other
	// workloads, or of its OnboardingConfiguration, which must name no group.
	Group Group `json:"workloadGroup,omitzero"`
	// Units are 1 to 16 systemd services that run in the workload's network. A unit belongs to one workload only.
	Units []string `json:"units"`
	// HostPorts gives the host's port for up to 64 ports of the group, by their names. By default each keeps its number.
	HostPorts map[string]uint16 `json:"hostPorts,omitempty"`
	// LoopbackPorts are up to 64 TCP ports of the host's 127.0.0.1 that the workload can reach on its own 127.0.0.1.
	LoopbackPorts []uint16 `json:"loopbackPorts,omitempty"`
	// AllowMetadata lets the workload reach the cloud's metadata service, and so get the host's cloud credentials and its proof of identity.
	AllowMetadata bool `json:"allowMetadata,omitempty"`
	// Labels are labels for the workload's WorkloadEntry. They win over the host's.
	Labels map[string]string `json:"labels,omitempty"`
	// Entry is as in the AgentConfiguration, whose own value does not apply to a workload.
	Entry Entry `json:"entry,omitzero"`
	// ApplicationGroup is the Unix group that may read this workload's private key. The AgentConfiguration's does not apply, since each
	// workload needs a group of its own.
	ApplicationGroup string `json:"applicationGroup,omitempty"`
	// ShareCertificate lets that group read the certificate and key in `/var/lib/onboarding-agent/workloads/NAME/app/`.
	ShareCertificate bool `json:"shareCertificate,omitempty"`
}

var (
	// unitName leaves out what systemd would have to escape.
	unitName = regexp.MustCompile(`^\w[\w.:-]*(@[\w.:-]+)?\.service$`)
	// hostUnit matches the services without which nobody could mend the host.
	hostUnit = regexp.MustCompile(`^(onboarding-.*|systemd-.*|ssh|sshd|dbus|dbus-broker|cloud-(init.*|config|final)|networking|NetworkManager|user@.*)\.service$`)
	portName = regexp.MustCompile(`^[a-zA-Z0-9]([-a-zA-Z0-9]{0,61}[a-zA-Z0-9])?$`)
)

// ServiceUnit adds ".service" to a unit's name that has no type, as systemctl does.
func ServiceUnit(name string) string {
	if slices.Contains([]string{".service", ".socket", ".target", ".timer", ".scope", ".slice", ".mount", ".path"}, filepath.Ext(name)) {
		return name
	}
	return name + ".service"
}

func parseWorkload(origin, text string) (WorkloadConfig, error) {
	w := WorkloadConfig{APIVersion: workloadAPIVersion, Kind: workloadKind}
	d := decodeDocument(origin, text, workloadKind, &w)
	w.check(d)
	return w, d.err
}

// check also completes the names of the units.
func (w *WorkloadConfig) check(d *document) {
	w.Group.check(d)
	d.require(len(w.Units) > 0 && len(w.Units) <= maxUnits,
		"units", fmt.Sprintf("a workload has 1 to %d systemd services; list them, as in [ledger.service]", maxUnits))
	for i, given := range w.Units {
		unit := ServiceUnit(given)
		w.Units[i] = unit
		d.require(len(unit) <= 200 && unitName.MatchString(unit), index("units", i),
			quote(given)+" is not the name of a systemd service; write one such as ledger.service")
		d.require(!hostUnit.MatchString(unit), index("units", i), quote(unit)+" belongs to the host, and must stay in its network; name the application's unit")
		d.require(slices.Index(w.Units, unit) == i, index("units", i), quote(unit)+" is listed twice; keep one")
	}
	d.require(len(w.HostPorts) <= onboardingv1.MaxForwards, "hostPorts", fmt.Sprintf("the limit is %d; remove some", onboardingv1.MaxForwards))
	taken := map[uint16]string{}
	for _, name := range slices.Sorted(maps.Keys(w.HostPorts)) {
		at, port := entry("hostPorts", name), w.HostPorts[name]
		d.require(portName.MatchString(name), at, "this is not the name of a port; use one from the WorkloadGroup's template.ports")
		d.require(taken[port] == "", at, fmt.Sprintf("port %d is also given to %s; give each a port of its own", port, taken[port]))
		d.require(!IsOwnPort(port), at, ownPortProblem(port))
		taken[port] = name
	}
	d.require(len(w.LoopbackPorts) <= maxLoopbackPorts, "loopbackPorts", fmt.Sprintf("the limit is %d; remove some", maxLoopbackPorts))
	for i, port := range w.LoopbackPorts {
		d.require(!IsOwnPort(port), index("loopbackPorts", i), ownPortProblem(port))
	}
	checkLabels(d, "labels", w.Labels)
	w.Entry.check(d)
	d.require(!w.ShareCertificate || w.ApplicationGroup != "",
		"shareCertificate", "nobody could read the certificate; set applicationGroup to the application's Unix group")
}

// IsOwnPort reports whether a port is in the range of Istio's and the agent's.
func IsOwnPort(port uint16) bool { return port >= firstOwnPort && port <= lastOwnPort }

func ownPortProblem(port uint16) string {
	return fmt.Sprintf("port %d is among %d to %d, which are for the agent and its sidecars; choose another", port, firstOwnPort, lastOwnPort)
}

// Check says what is wrong with settings that come from flags.
func (w *WorkloadConfig) Check() error {
	d := new(document)
	w.check(d)
	return d.err
}

// Adding returns the settings with the group, the units and the ports of some others. A host port goes to the name that has it there.
func (w WorkloadConfig) Adding(more WorkloadConfig) WorkloadConfig {
	w.Group = cmp.Or(more.Group, w.Group)
	w.Units, w.LoopbackPorts = slices.Clone(w.Units), slices.Compact(slices.Sorted(slices.Values(slices.Concat(w.LoopbackPorts, more.LoopbackPorts))))
	for _, given := range more.Units {
		if unit := ServiceUnit(given); !slices.Contains(w.Units, unit) {
			w.Units = append(w.Units, unit)
		}
	}
	ports, given := map[string]uint16{}, slices.Collect(maps.Values(more.HostPorts))
	for name, port := range w.HostPorts {
		if !slices.Contains(given, port) {
			ports[name] = port
		}
	}
	maps.Copy(ports, more.HostPorts)
	w.HostPorts = ports
	return w
}

// YAML returns the text of the workload's file.
func (w WorkloadConfig) YAML() ([]byte, error) {
	w.APIVersion, w.Kind = workloadAPIVersion, workloadKind
	return appendYAML(nil, w)
}

// Equal reports whether two workloads' files would say the same.
func (w WorkloadConfig) Equal(other WorkloadConfig) bool {
	own, _ := json.Marshal(w)
	theirs, _ := json.Marshal(other)
	return bytes.Equal(own, theirs)
}

// CheckBeside says why a workload cannot be on one host with another. It does not name that one, since this one's team can read the message.
func (w WorkloadConfig) CheckBeside(other WorkloadConfig) error {
	for _, unit := range w.Units {
		if slices.Contains(other.Units, unit) {
			return fmt.Errorf("%s already belongs to another workload; a unit can be in one only", unit)
		}
	}
	if w.ApplicationGroup != "" && w.ApplicationGroup == other.ApplicationGroup {
		return fmt.Errorf("applicationGroup %.40q already belongs to another workload, and each could read the other's key; give this one a Unix group of its own",
			w.ApplicationGroup)
	}
	theirs := slices.Collect(maps.Values(other.HostPorts))
	for _, port := range slices.Sorted(maps.Values(w.HostPorts)) {
		if slices.Contains(theirs, port) {
			return fmt.Errorf("host port %d already belongs to another workload; choose another", port)
		}
	}
	return nil
}

// For returns the configuration of a workload, given what LoadShared has read. Its plane and its group may still be missing.
func (c Config) For(w WorkloadConfig, token *onboardingv1.JoinToken) (Config, error) {
	if security := &c.Onboarding.Endpoint.Security; security.TLS != nil {
		security.TLS = new(*security.TLS)
	}
	labels := map[string]string{}
	maps.Copy(labels, c.Onboarding.Workload.Labels)
	maps.Copy(labels, w.Labels)
	c.Token, c.Onboarding.Group, c.Onboarding.Workload.Labels, c.Agent.Entry = token, w.Group, labels, w.Entry
	sidecar, usual := &c.Agent.Sidecar, defaultAgent().Sidecar
	sidecar.ApplicationGroup, sidecar.ShareCertificate = w.ApplicationGroup, w.ShareCertificate
	// One file would show each team the others' logs.
	sidecar.Stdout, sidecar.Stderr = usual.Stdout, usual.Stderr
	err := c.Onboarding.complete(token)
	return c, err
}
