package address

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// maxAddresses keeps a host with thousands of aliases within what a registration holds.
	maxAddresses = 16
	// debounce lets a lease that is replaced in two steps count as one change.
	debounce = 100 * time.Millisecond
)

// List returns the host's usable addresses, best first, or ErrNone.
func List(filter Filter) ([]netip.Addr, error) {
	candidates, err := readCandidates()
	if err != nil {
		return nil, fmt.Errorf("cannot list the host's addresses: %w", err)
	}
	ips := choose(candidates, filter)
	if len(ips) == 0 {
		return nil, ErrNone
	}
	return ips[:min(len(ips), maxAddresses)], nil
}

// Watch reports what List returns, at once and then whenever it changes, until
// ctx ends. The list is empty while the host has no address.
func Watch(ctx context.Context, filter Filter, report func([]netip.Addr)) error {
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE
	events, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: groups})
	if err != nil {
		return fmt.Errorf("cannot watch the host's addresses: %w", err)
	}
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	var last []netip.Addr
	for first := true; ctx.Err() == nil; first = false {
		ips, err := List(filter)
		if err != nil && !errors.Is(err, ErrNone) {
			return err
		}
		if first || !slices.Equal(ips, last) {
			last = ips
			report(slices.Clone(ips))
		}
		if err := awaitChange(events); err != nil && ctx.Err() == nil {
			return fmt.Errorf("cannot watch the host's addresses: %w", err)
		}
	}
	return nil
}

// awaitChange returns a moment after the first event that may matter.
func awaitChange(events *netlink.Conn) error {
	if err := events.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	for changed := false; ; {
		messages, err := events.Receive()
		// ENOBUFS means that events were lost, which only calls for a fresh look.
		lost := errors.Is(err, unix.ENOBUFS)
		if op, ok := errors.AsType[*netlink.OpError](err); ok && op.Timeout() {
			return nil
		}
		if err != nil && !lost {
			return err
		}
		if !changed && (lost || slices.ContainsFunc(messages, matters)) {
			changed = true
			if err := events.SetReadDeadline(time.Now().Add(debounce)); err != nil {
				return err
			}
		}
	}
}

// matters is false for routes other than default ones, of which a router sees many.
func matters(m netlink.Message) bool {
	route := m.Header.Type == unix.RTM_NEWROUTE || m.Header.Type == unix.RTM_DELROUTE
	return !route || len(m.Data) < 2 || m.Data[1] == 0
}

// uplink is an interface as a way out for one family.
type uplink struct {
	family uint8
	index  uint32
}

func readCandidates() ([]candidate, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	links, err := readLinks(conn)
	if err != nil {
		return nil, err
	}
	metrics, err := readDefaultRoutes(conn)
	if err != nil {
		return nil, err
	}
	var candidates []candidate
	err = dump(conn, unix.RTM_GETADDR, unix.SizeofIfAddrmsg, func(header []byte, attributes map[uint16][]byte) {
		family, bits, flags, scope := header[0], int(header[1]), header[2], header[3]
		// On a point-to-point link, IFA_ADDRESS is the other end.
		ip, ok := netip.AddrFromSlice(attributes[unix.IFA_LOCAL])
		if !ok {
			ip, ok = netip.AddrFromSlice(attributes[unix.IFA_ADDRESS])
		}
		link, up := links[number(header[4:])]
		if !ok || !up || scope >= unix.RT_SCOPE_LINK || flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) != 0 {
			return
		}
		metric, routed := metrics[uplink{family, link.index}]
		if !routed {
			metric = noRoute
		}
		// One flag means secondary in IPv4 and temporary in IPv6.
		extra := flags&unix.IFA_F_SECONDARY != 0
		candidates = append(candidates, candidate{
			ip: ip, link: link, metric: metric,
			secondary: ip.Is4() && (extra || bits == ip.BitLen()),
			waning:    ip.Is6() && extra || flags&unix.IFA_F_DEPRECATED != 0,
		})
	})
	return candidates, err
}

// readLinks returns the interfaces that are up, by index.
func readLinks(conn *netlink.Conn) (map[uint32]link, error) {
	links := map[uint32]link{}
	return links, dump(conn, unix.RTM_GETLINK, unix.SizeofIfInfomsg, func(header []byte, attributes map[uint16][]byte) {
		index, flags := number(header[4:]), number(header[8:])
		if flags&unix.IFF_UP == 0 {
			return
		}
		kind := unix.ByteSliceToString(byType(attributes[unix.IFLA_LINKINFO])[unix.IFLA_INFO_KIND])
		links[index] = link{
			index: index, name: unix.ByteSliceToString(attributes[unix.IFLA_IFNAME]),
			loopback: flags&unix.IFF_LOOPBACK != 0, bridge: kind == "bridge",
		}
	})
}

// readDefaultRoutes returns the lowest metric of each way out in the main table.
func readDefaultRoutes(conn *netlink.Conn) (map[uplink]uint64, error) {
	metrics := map[uplink]uint64{}
	return metrics, dump(conn, unix.RTM_GETROUTE, unix.SizeofRtMsg, func(header []byte, attributes map[uint16][]byte) {
		family, bits, table, kind := header[0], header[1], header[4], header[7]
		if bits != 0 || table != unix.RT_TABLE_MAIN || kind != unix.RTN_UNICAST {
			return
		}
		metric := uint64(number(attributes[unix.RTA_PRIORITY]))
		for _, index := range append(nextHops(attributes[unix.RTA_MULTIPATH]), number(attributes[unix.RTA_OIF])) {
			if known, ok := metrics[uplink{family, index}]; !ok || metric < known {
				metrics[uplink{family, index}] = metric
			}
		}
	})
}

// nextHops returns the interfaces of a route with several.
func nextHops(hops []byte) (indexes []uint32) {
	for len(hops) >= unix.SizeofRtNexthop {
		indexes = append(indexes, number(hops[4:]))
		hops = hops[min(max(int(binary.NativeEndian.Uint16(hops)), unix.SizeofRtNexthop), len(hops)):]
	}
	return indexes
}

// dump visits every object of a kind, each a fixed header and then attributes.
func dump(conn *netlink.Conn, kind netlink.HeaderType, headerSize int, visit func(header []byte, attributes map[uint16][]byte)) error {
	messages, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request | netlink.Dump},
		Data:   make([]byte, headerSize),
	})
	for _, m := range messages {
		if len(m.Data) >= headerSize {
			visit(m.Data[:headerSize], byType(m.Data[headerSize:]))
		}
	}
	return err
}

func byType(encoded []byte) map[uint16][]byte {
	attributes := map[uint16][]byte{}
	decoder, err := netlink.NewAttributeDecoder(encoded)
	for err == nil && decoder.Next() {
		attributes[decoder.Type()] = decoder.Bytes()
	}
	return attributes
}

// number reads a 32-bit attribute, which is 0 when absent.
func number(data []byte) uint32 {
	if len(data) < 4 {
		return 0
	}
	return binary.NativeEndian.Uint32(data)
}
