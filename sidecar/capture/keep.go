package capture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// checkInterval paces what raises no event: counters, and where SSH and the sidecar listen.
	checkInterval = 5 * time.Second
	// restoreInterval keeps a quarrel with other software from taking a processor.
	restoreInterval = 100 * time.Millisecond
	// attempts allows for other software changing the ruleset between a write and its check.
	attempts = 3
)

// Status is the state of the rules.
type Status struct {
	// Err is set while the rules in force are not the wanted ones.
	Err error
	// Warnings are for the operator. They do not make the host unhealthy.
	Warnings []string
	// Inbound would close every port that is captured. It means nothing while Err is set.
	Inbound Closure
	// Outbound says that outbound rules are in force, which an earlier agent may have left.
	Outbound bool
}

// Keep puts the rules in force, and back in force whenever something changes
// them. It reports the first status and each change. When ctx ends it returns
// and leaves the rules in place.
func Keep(ctx context.Context, rules Rules, report func(Status)) {
	k := newKeeper(rules)
	var last *Status
	Watch(ctx, func() {
		status := k.check()
		if last == nil || fmt.Sprint(status.Err) != fmt.Sprint(last.Err) || !slices.Equal(status.Warnings, last.Warnings) ||
			!slices.Equal(status.Inbound.Ports, last.Inbound.Ports) || status.Outbound != last.Outbound {
			last = &status
			report(status)
		}
	})
}

// Watch calls check at once, every few seconds, and whenever something changes the agent's tables, until ctx ends.
func Watch(ctx context.Context, check func()) {
	// Without events the ticker still serves, and the cause shows in the status.
	changed, stop := watchTables()
	defer stop()
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		check()
		rested := time.After(restoreInterval)
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-changed:
		}
		select {
		case <-ctx.Done():
		case <-rested:
		}
	}
}

// watchTables signals each nftables event that may concern the agent's tables.
func watchTables() (changed <-chan struct{}, stop func()) {
	events, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return nil, func() {}
	}
	signal, done := make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(done)
		for {
			messages, err := events.Receive()
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			if err != nil || slices.ContainsFunc(messages, func(m netlink.Message) bool { return bytes.Contains(m.Data, []byte(tableName)) }) {
				select {
				case signal <- struct{}{}:
				default:
				}
			}
		}
	}()
	return signal, func() { _ = events.Close(); <-done }
}

type keeper struct {
	rules Rules
	// outbound holds the families whose outbound traffic is captured.
	outbound map[family]bool
	// inForce is what the last check left in the kernel.
	inForce                           ruleset
	disturbed                         bool
	published                         published
	inboundBlockage, outboundBlockage blockage
}

func newKeeper(rules Rules) *keeper { return &keeper{rules: rules, outbound: map[family]bool{}} }

func (k *keeper) check() Status {
	families, listeners := readListeners()
	rules, warnings := k.rules.spare(listeners)
	if !rules.keepForwards {
		rules.publishedPorts = k.published.ports(listeners, rules.inboundPorts)
	}
	conn := connect()
	for attempt := 0; ; attempt++ {
		found, foreign, err := read(conn, families, rules.owner)
		if err != nil {
			return Status{Err: explain(err), Warnings: warnings}
		}
		k.disturbed = k.disturbed || !found.matches(k.inForce)
		k.chooseOutbound(families, found, listeners)
		wanted := ruleset{}
		for _, f := range families {
			rules.Outbound = k.outbound[f]
			wanted[f] = plan(rules, f)
		}
		if found.matches(wanted) {
			k.inForce = wanted
			if rules.closed {
				return Status{Warnings: rivals(foreign)}
			}
			status := Status{Warnings: slices.Concat(warnings, k.conflicts(found), rivals(foreign)), Outbound: len(k.outbound) > 0}
			if slices.Contains(k.served(listeners), ipv6()) {
				status.Err = addSource()
			}
			status.Inbound = Closure{Ports: append([]uint16(nil), rules.inboundPorts...), ExemptInterfaces: append([]string(nil), rules.exemptInterfaces...)}
			return status
		}
		if attempt == attempts {
			return Status{Err: fmt.Errorf("cannot capture traffic: other software keeps changing the nftables tables named %s; stop it, %s",
				tableName, explicitMode), Warnings: warnings}
		}
		if err := write(conn, wanted); err != nil {
			return Status{Err: explain(err), Warnings: warnings}
		}
		k.inForce, k.inboundBlockage, k.outboundBlockage = wanted, blockage{}, blockage{}
	}
}

// chooseOutbound adds the families that the sidecar serves, and never takes one
// away, so that they fail closed. Unless the mesh is dual-stack, Envoy listens
// in one family, and capturing the other would cut the host off from it.
func (k *keeper) chooseOutbound(families []family, found ruleset, listeners []listener) {
	if k.rules.closed {
		return
	}
	for _, f := range families {
		if slices.ContainsFunc(found[f], func(c chain) bool { return c.name == chainOutbound }) {
			k.outbound[f] = true
		}
	}
	if !k.rules.Outbound {
		return
	}
	for _, f := range k.served(listeners) {
		k.outbound[f] = true
	}
	if len(k.outbound) == 0 {
		for _, f := range families {
			k.outbound[f] = true
		}
	}
}

// served returns the families in which the sidecar takes captured connections.
func (k *keeper) served(listeners []listener) (families []family) {
	for _, l := range listeners {
		if l.port == k.rules.outboundListener && l.uid == k.rules.proxyUID {
			families = append(families, l.family)
		}
	}
	return families
}

func (k *keeper) conflicts(found ruleset) (warnings []string) {
	if k.inboundBlockage.observe(found.packets(chainToInbound, 0), found.packets(chainDelivered, 0)) {
		warnings = append(warnings, fmt.Sprintf("the host's firewall drops captured inbound connections, which it sees with destination port %d; allow that port, as with `ufw allow %[1]d/tcp`",
			k.rules.inboundListener))
	}
	if k.outboundBlockage.observe(found.packets(chainToOutbound, 0), found.packets(chainDelivered, 1)) {
		warnings = append(warnings, fmt.Sprintf("the host's firewall drops captured outbound connections, which it sees going to port %d of the loopback address; allow that port, as with `ufw allow out to 127.0.0.1 port %[1]d proto tcp`",
			k.rules.outboundListener))
	}
	if k.disturbed {
		warnings = append(warnings, "other software removed or changed the capture rules, and the agent restored them; make it spare the nftables tables named "+tableName)
	}
	return warnings
}
