package veth

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/netns"
)

// uplinksDir has a file for each interface on which the agent has turned forwarding on. A reboot undoes both.
const uplinksDir = "/run/onboarding-agent/forwarding"

// Status is the state of the way between the host and its workloads.
type Status struct {
	// Problem says why the host's rules are not in force, and Problems why those of a workload are not.
	Problem  string
	Problems map[string]string
	capture.Drops
}

// Keep puts the rules and the forwarding of some workloads in force, and back in force whenever something
// changes them. It reports the first status and each change. When ctx ends it returns and leaves all in place.
func Keep(ctx context.Context, workloads []Workload, report func(Status)) {
	var forwarding capture.Forwarding
	var last *Status
	capture.Watch(ctx, func() {
		status := Status{Problems: map[string]string{}}
		// A port must be open inside before the host leads to it.
		for _, w := range workloads {
			if err := w.isolate(); err != nil && !errors.Is(err, netns.ErrMissing) {
				status.Problems[w.Name] = err.Error()
			}
		}
		var err error
		if status.Drops, err = route(&forwarding, workloads); err != nil {
			status.Problem = err.Error()
		}
		if !reflect.DeepEqual(last, &status) {
			last = &status
			report(status)
		}
	})
}

// Restore is the host's part of Keep, once, for a boot or a flush with no agent. It leaves rules that are in force as they are.
func Restore(workloads []Workload) error {
	if len(workloads) == 0 || capture.HasForwarding() {
		return nil
	}
	_, err := route(new(capture.Forwarding), workloads)
	return err
}

func route(forwarding *capture.Forwarding, workloads []Workload) (dropped capture.Drops, err error) {
	var rules []capture.Workload
	for _, w := range workloads {
		rules = append(rules, w.Workload)
	}
	off, err := noteUplinks()
	if err == nil {
		dropped, err = forwarding.Keep(rules, notedUplinks())
	}
	// The rules come first, which keep the host from routing for others.
	for _, name := range off {
		if err == nil {
			err = setForwarding(name, true)
		}
	}
	if err != nil {
		return dropped, fmt.Errorf("cannot forward the workloads' traffic: %w", err)
	}
	return dropped, nil
}

// noteUplinks returns the interfaces that should forward and do not, and notes those that are not the agent's own.
func noteUplinks() (off []string, err error) {
	// Whoever has made the host a router decides what it routes.
	if forwards("all") {
		err = os.RemoveAll(uplinksDir)
	}
	links, listErr := net.Interfaces()
	for _, link := range links {
		switch {
		case link.Flags&net.FlagLoopback != 0 || forwards(link.Name):
		case strings.HasPrefix(link.Name, capture.LinkPrefix):
			off = append(off, link.Name)
		case hasAddress(link):
			off = append(off, link.Name)
			err = errors.Join(err, os.MkdirAll(uplinksDir, 0o700), os.WriteFile(filepath.Join(uplinksDir, link.Name), nil, 0o600))
		}
	}
	return off, errors.Join(err, listErr)
}

func forwardingSysctl(link string) string { return "/proc/sys/net/ipv4/conf/" + link + "/forwarding" }

// setForwarding does not use netlink, which would leave large receive offload on. The kernel cannot forward the packets that this merges.
func setForwarding(link string, on bool) error {
	value := "0"
	if on {
		value = "1"
	}
	return os.WriteFile(forwardingSysctl(link), []byte(value), 0)
}

func forwards(link string) bool {
	value, _ := os.ReadFile(forwardingSysctl(link))
	return strings.TrimSpace(string(value)) == "1"
}

func hasAddress(link net.Interface) bool {
	addresses, _ := link.Addrs()
	return slices.ContainsFunc(addresses, func(address net.Addr) bool {
		prefix, _ := netip.ParsePrefix(address.String())
		return prefix.Addr().Is4() && prefix.Addr().IsGlobalUnicast()
	})
}

func notedUplinks() (names []string) {
	files, _ := os.ReadDir(uplinksDir)
	for _, file := range files {
		names = append(names, file.Name())
	}
	return names
}

// Release undoes the host's part of Keep.
func Release() error {
	for _, name := range notedUplinks() {
		if forwards("all") {
			break
		}
		if err := setForwarding(name, false); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot turn forwarding off on %s: %w", name, err)
		}
	}
	return errors.Join(os.RemoveAll(uplinksDir), capture.RemoveForwarding())
}
