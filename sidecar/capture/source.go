package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/sidecar/sockets"
)

// Envoy reaches the application from 127.0.0.6 or ::6. Every host has the
// first. The agent adds the second, and marks it as its own by its metric.
const (
	sourceMetric  = sockets.OwnMark
	loopbackIndex = 1
)

// addSource gives the loopback interface ::6, unless it has that address.
func addSource() error {
	if err := changeSource(unix.RTM_NEWADDR, netlink.Create|netlink.Excl); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("cannot give the loopback interface the address ::6, from which the sidecar reaches the application: %w; enable IPv6 on it", err)
	}
	return nil
}

// removeSource takes ::6 away if the agent added it.
func removeSource() error {
	addresses, err := askRouting(unix.RTM_GETADDR, netlink.Dump, nil)
	if err == nil && slices.ContainsFunc(addresses, isOwnSource) {
		err = changeSource(unix.RTM_DELADDR, 0)
	}
	return err
}

func isOwnSource(m netlink.Message) bool {
	attributes, _ := netlink.UnmarshalAttributes(m.Data[min(unix.SizeofIfAddrmsg, len(m.Data)):])
	for _, wanted := range sourceAttributes() {
		if !slices.ContainsFunc(attributes, func(a netlink.Attribute) bool { return a.Type == wanted.Type && slices.Equal(a.Data, wanted.Data) }) {
			return false
		}
	}
	return true
}

func sourceAttributes() []netlink.Attribute {
	return []netlink.Attribute{
		{Type: unix.IFA_ADDRESS, Data: ipv6().passthrough.Addr().AsSlice()},
		{Type: unix.IFA_RT_PRIORITY, Data: native(sourceMetric)},
	}
}

func changeSource(kind netlink.HeaderType, flags netlink.HeaderFlags) error {
	attributes, err := netlink.MarshalAttributes(sourceAttributes())
	if err == nil {
		_, err = askRouting(kind, flags|netlink.Acknowledge, attributes)
	}
	return err
}

// askRouting makes a request about the loopback interface's IPv6 addresses.
func askRouting(kind netlink.HeaderType, flags netlink.HeaderFlags, attributes []byte) ([]netlink.Message, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	header := binary.NativeEndian.AppendUint32([]byte{unix.AF_INET6, 128, unix.IFA_F_NODAD, unix.RT_SCOPE_UNIVERSE}, loopbackIndex)
	return conn.Execute(netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: append(header, attributes...)})
}
