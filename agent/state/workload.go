package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"mesh.internal/onboarding/agent/config"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/veth"
)

const workloadsDir, workloadFile = "workloads", "workload.json"

// Workload is what a host remembers of one of its several workloads, beside the boot state and the cordons in the same directory.
type Workload struct {
	// Number gives it its private address.
	Number uint8 `json:"number"`
	// Settings are the last good ones, by which its network is made at a boot.
	Settings config.WorkloadConfig `json:"settings"`
	// Enrollment is nil until the plane has first welcomed it.
	Enrollment *Enrollment `json:"enrollment,omitempty"`
	// Forwards are the host's ports that it holds.
	Forwards []Forward `json:"forwards,omitempty"`
	// Refused are ports that it wants and that a program of the host has had.
	Refused []uint16 `json:"refused,omitempty"`
	// Detached are units that it no longer lists, and that may still run in its network.
	Detached []string `json:"detached,omitempty"`
}

// Forward is a port of the host that leads to a workload.
type Forward struct {
	capture.Forward
	// Until is set for one that only waits for callers to hear that it has gone.
	Until time.Time `json:"until,omitzero"`
}

// Network returns what the workload's network is made from.
func (w Workload) Network(name string) veth.Workload {
	rules := capture.Workload{Number: w.Number, LoopbackPorts: w.Settings.LoopbackPorts, AllowMetadata: w.Settings.AllowMetadata}
	for _, forward := range w.Forwards {
		rules.Forwards = append(rules.Forwards, forward.Forward)
	}
	return veth.Workload{Name: name, Workload: rules}
}

// Of returns the directory of a workload whose name has been checked, or for "" the host's own.
func (d Dir) Of(workload string) Dir {
	if workload == "" {
		return d
	}
	return Dir(filepath.Join(string(d), workloadsDir, workload))
}

// WorkloadNames returns those of the workloads that are stored, in order.
func (d Dir) WorkloadNames() (names []string, err error) {
	entries, err := os.ReadDir(d.path(workloadsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if _, statErr := os.Lstat(d.Of(entry.Name()).path(workloadFile)); statErr == nil && onboardingv1.CheckWorkloadName(entry.Name()) == nil {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// Workload returns a stored workload, or nil.
func (d Dir) Workload(name string) (*Workload, error) {
	stored, found, err := read[Workload](d.Of(name), workloadFile)
	if !found {
		return nil, err
	}
	if stored.Number < FirstNumber || stored.Number >= FirstNumber+onboardingv1.MaxWorkloads {
		return nil, d.Of(name).damaged(workloadFile)
	}
	return &stored, nil
}

// FirstNumber is the lowest that a workload can have, since the gateway has 1.
const FirstNumber = 2

// Networks returns those of the stored workloads that can be read.
func (d Dir) Networks() (all []veth.Workload) {
	names, _ := d.WorkloadNames()
	for _, name := range names {
		if stored, _ := d.Workload(name); stored != nil {
			all = append(all, stored.Network(name))
		}
	}
	return all
}

// SaveWorkload stores a workload, and makes its directory if need be.
func (d Dir) SaveWorkload(name string, workload Workload) error {
	if _, err := os.Stat(string(d.Of(name))); err != nil {
		// The sidecar, the relay and the application pass through these, whatever the umask.
		for _, dir := range []string{d.path(workloadsDir), string(d.Of(name))} {
			if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755), Dir(filepath.Dir(dir)).sync()); err != nil {
				return fmt.Errorf("cannot make %s: %w", dir, err)
			}
		}
	}
	return write(d.Of(name), workloadFile, workload)
}

// EraseWorkload removes all of a workload. Its record goes last, so that a failure leaves one that can try again.
func (d Dir) EraseWorkload(name string) error {
	dir := d.Of(name)
	entries, _ := os.ReadDir(string(dir))
	for _, entry := range entries {
		if entry.Name() != workloadFile {
			if err := os.RemoveAll(dir.path(entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(string(dir))
}
