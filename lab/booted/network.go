package booted

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// Network is a switch that joins hosts to this machine. It lives in a namespace
// that one of its processes holds, so it goes with them however the test ends.
type Network struct {
	// Gateway is this machine's address, on which hosts can reach a server.
	Gateway netip.Addr

	group  *process.Group
	bridge namespace

	mu      sync.Mutex
	last    netip.Addr
	cgroups cgroups
}

// NewNetwork needs root. Close ends the network and its hosts.
func NewNetwork(ctx context.Context) (*Network, error) {
	for _, program := range []string{"systemd-nspawn", "nsenter", "unshare", "ip"} {
		if _, err := programs.Find(ctx, program); err != nil {
			return nil, err
		}
	}
	if _, err := Image(ctx); err != nil {
		return nil, err
	}
	group, err := process.NewGroup(ctx)
	if err != nil {
		return nil, err
	}
	n := &Network{group: group}
	if err := n.connect(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot make a network for booted hosts: %w", err), group.Close())
	}
	return n, nil
}

func (n *Network) connect(ctx context.Context) (err error) {
	if n.bridge, err = newNamespace(ctx, n.group); err != nil {
		return err
	}
	if n.Gateway, err = freeGateway(ctx); err != nil {
		return err
	}
	n.last = n.Gateway
	// Named for the subnet, so that two labs cannot both take it.
	link := fmt.Sprintf("lab%x", n.Gateway.AsSlice()[:3])
	return errors.Join(
		thisMachine.ip(ctx,
			fmt.Sprintf("link add %s type veth peer name uplink netns %d", link, n.bridge),
			fmt.Sprintf("address add %s/24 dev %s", n.Gateway, link),
			"link set "+link+" up"),
		n.bridge.ip(ctx, "link add switch up type bridge", "link set uplink master switch up"),
	)
}

// freeGateway picks a private /24 that no route of this machine touches.
func freeGateway(ctx context.Context) (netip.Addr, error) {
	routes, err := programs.Output(exec.CommandContext(ctx, "ip", "-4", "route", "show", "table", "all"))
	if err != nil {
		return netip.Addr{}, err
	}
	for range 100 {
		gateway := netip.AddrFrom4([4]byte{10, rand.N[byte](255), rand.N[byte](255), 1})
		subnet, free := netip.PrefixFrom(gateway, 24), true
		for word := range strings.FieldsSeq(routes) {
			if !strings.Contains(word, "/") {
				word += "/32"
			}
			if route, err := netip.ParsePrefix(word); err == nil && route.Overlaps(subnet) {
				free = false
			}
		}
		if free {
			return gateway, nil
		}
	}
	return netip.Addr{}, errors.New("this machine has routes to all of 10.0.0.0/8")
}

// NextAddress is the address that the next host to boot will have.
func (n *Network) NextAddress() netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.last.Next()
}

// Boot starts a host on the network.
func (n *Network) Boot(ctx context.Context, spec Spec) (*Host, error) {
	network, address, err := n.plug(ctx)
	if err != nil {
		return nil, err
	}
	own, err := newCgroups(filepath.Base(n.group.Dir) + "-" + spec.Name)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	n.cgroups = append(n.cgroups, own...)
	n.mu.Unlock()
	return Place{Group: n.group, Network: network.path(), Address: address, Cgroups: own}.Boot(ctx, spec)
}

// plug returns a new namespace whose eth0 is on the network.
func (n *Network) plug(ctx context.Context) (namespace, netip.Addr, error) {
	n.mu.Lock()
	n.last = n.last.Next()
	address := n.last
	n.mu.Unlock()
	inside, err := newNamespace(ctx, n.group)
	if err != nil {
		return 0, address, err
	}
	port := fmt.Sprintf("port%d", address.As4()[3])
	return inside, address, errors.Join(
		n.bridge.ip(ctx, fmt.Sprintf("link add %s type veth peer name eth0 netns %d", port, inside), "link set "+port+" master switch up"),
		inside.ip(ctx, fmt.Sprintf("address add %s/24 dev eth0", address), "link set eth0 up", "link set lo up"),
	)
}

// Close cuts the power to every host.
func (n *Network) Close() error {
	return errors.Join(n.group.Close(), n.cgroups.remove())
}

// namespace is the id of a process whose network namespace is meant.
type namespace int

// thisMachine is not named by this process's id. That would mean its first thread, which another test may have moved.
const thisMachine namespace = 0

func newNamespace(ctx context.Context, group *process.Group) (namespace, error) {
	holder, err := group.Start(ctx, process.Spec{Name: "namespace", Command: []string{"unshare", "--net", "sh", "-c", "echo ready; exec sleep infinity"}})
	if err != nil {
		return 0, err
	}
	return namespace(holder.PID()), process.Await(ctx, func(context.Context) error {
		if log := holder.Log(); log != "ready\n" {
			return fmt.Errorf("cannot make a network namespace: %s", log)
		}
		return nil
	})
}

func (ns namespace) path() string { return "/proc/" + strconv.Itoa(int(ns)) + "/ns/net" }

func (ns namespace) ip(ctx context.Context, commands ...string) error {
	cmd := exec.CommandContext(ctx, "ip", "-batch", "-")
	if ns != thisMachine {
		cmd = exec.CommandContext(ctx, "nsenter", "--net="+ns.path(), "ip", "-batch", "-")
	}
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	_, err := programs.Output(cmd)
	return err
}
