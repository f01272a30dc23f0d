// Package veth connects the network namespace of each of a host's several
// workloads to the host, as a pod's is connected to its node.
package veth

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/relay"
)

// inside is the name of the workload's end.
const inside = "eth0"

// Workload is a workload's name with what its rules need.
type Workload struct {
	Name string
	capture.Workload
}

// Up makes a workload's namespace and its veth, and isolates it. It runs prepare in there before anything can get in. It leaves nothing behind if it fails.
func (w Workload) Up(prepare func() error) error {
	network := netns.Of(w.Name)
	if network.Exists() {
		return w.isolate()
	}
	err := network.Create()
	if err == nil {
		err = errors.Join(w.isolate(), network.Do(prepare))
	}
	if err == nil {
		err = w.connect(network)
	}
	if err != nil {
		// The veth goes with the namespace, in which nothing runs yet.
		return errors.Join(fmt.Errorf("cannot make the network of workload %s: %w", w.Name, err), network.Remove())
	}
	return nil
}

func (w Workload) isolate() error {
	sidecar, err := account.Lookup(account.SidecarOf(w.Name))
	if err != nil {
		return err
	}
	return netns.Of(w.Name).Do(func() error { return w.Isolate(sidecar.UID, relay.Nameservers()) })
}

func (w Workload) connect(network netns.Namespace) error {
	if err := addVeth(w.Link(), inside, network, w.Number); err != nil {
		return fmt.Errorf("cannot add the veth %s: %w", w.Link(), err)
	}
	// The rules are for IPv4, which a link-local IPv6 address would get round.
	if err := errors.Join(setIfKnown("ipv6/conf/"+w.Link()+"/disable_ipv6"),
		bringUp(w.Link(), capture.Gateway(), w.Address()), setForwarding(w.Link(), true)); err != nil {
		return err
	}
	return network.Do(func() error {
		return errors.Join(
			setIfKnown("ipv6/conf/"+inside+"/disable_ipv6"),
			// A swap of the sidecar needs this, and the agent's sandbox cannot set it in here.
			setIfKnown("ipv4/tcp_migrate_req"),
			setUp("lo"), bringUp(inside, w.Address(), capture.Gateway()), addDefaultRoute(capture.Gateway()),
		)
	})
}

// setIfKnown turns on a sysctl under net, unless the kernel lacks it.
func setIfKnown(name string) error {
	if err := os.WriteFile("/proc/sys/net/"+name, []byte("1"), 0); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Down removes a workload's veth and its namespace. A program that still runs there has no network.
func Down(workload string) error {
	network := netns.Of(workload)
	if err := network.Do(func() error { return deleteLink(inside) }); err != nil && !errors.Is(err, netns.ErrMissing) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("cannot remove the veth of workload %s: %w", workload, err)
	}
	return network.Remove()
}
