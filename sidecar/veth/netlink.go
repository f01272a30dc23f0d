package veth

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/netns"
)

// vethPeer is from Linux's veth.h.
const vethPeer = 1

func request(kind netlink.HeaderType, flags netlink.HeaderFlags, header []byte, fill func(*netlink.AttributeEncoder)) error {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	data, err := encode(header, fill)
	if err == nil {
		_, err = conn.Execute(netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | netlink.Acknowledge | flags}, Data: data})
	}
	return err
}

func encode(header []byte, fill func(*netlink.AttributeEncoder)) ([]byte, error) {
	attributes := netlink.NewAttributeEncoder()
	fill(attributes)
	data, err := attributes.Encode()
	return append(header, data...), err
}

func nest(outer *netlink.AttributeEncoder, kind uint16, fill func(*netlink.AttributeEncoder)) {
	outer.Nested(kind, func(inner *netlink.AttributeEncoder) error { fill(inner); return nil })
}

// linkHeader is an ifinfomsg that sets some flags of the link which an attribute names.
func linkHeader(flags uint32) []byte {
	return binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(make([]byte, 8), flags), flags)
}

func addVeth(name, peer string, network netns.Namespace, number uint8) error {
	file, err := os.Open(string(network))
	if err != nil {
		return err
	}
	defer file.Close()
	return request(unix.RTM_NEWLINK, netlink.Create|netlink.Excl, linkHeader(0), func(link *netlink.AttributeEncoder) {
		link.String(unix.IFLA_IFNAME, name)
		// udev replaces a random address, some time after the workload has learnt it.
		link.Bytes(unix.IFLA_ADDRESS, []byte{0x02, 0, 169, 254, 77, number})
		nest(link, unix.IFLA_LINKINFO, func(info *netlink.AttributeEncoder) {
			info.String(unix.IFLA_INFO_KIND, "veth")
			nest(info, unix.IFLA_INFO_DATA, func(data *netlink.AttributeEncoder) {
				data.Do(vethPeer, func() ([]byte, error) {
					return encode(linkHeader(0), func(other *netlink.AttributeEncoder) {
						other.String(unix.IFLA_IFNAME, peer)
						other.Uint32(unix.IFLA_NET_NS_FD, uint32(file.Fd())) //nolint:gosec // A descriptor fits.
					})
				})
			})
		})
	})
}

func deleteLink(name string) error {
	return request(unix.RTM_DELLINK, 0, linkHeader(0), func(link *netlink.AttributeEncoder) { link.String(unix.IFLA_IFNAME, name) })
}

func setUp(name string) error {
	return request(unix.RTM_SETLINK, 0, linkHeader(unix.IFF_UP), func(link *netlink.AttributeEncoder) { link.String(unix.IFLA_IFNAME, name) })
}

// bringUp gives a link an address, and with it a route to its one peer.
func bringUp(name string, own, peer netip.Addr) error {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return err
	}
	// With a link's scope, the host never takes the gateway's address for a packet that goes elsewhere.
	scope := byte(unix.RT_SCOPE_UNIVERSE)
	if own == capture.Gateway() {
		scope = unix.RT_SCOPE_LINK
	}
	header := binary.NativeEndian.AppendUint32([]byte{unix.AF_INET, 32, 0, scope}, uint32(link.Index)) //nolint:gosec // An index is positive.
	return errors.Join(setUp(name), request(unix.RTM_NEWADDR, netlink.Create|netlink.Excl, header, func(address *netlink.AttributeEncoder) {
		address.Bytes(unix.IFA_LOCAL, own.AsSlice())
		address.Bytes(unix.IFA_ADDRESS, peer.AsSlice())
	}))
}

func addDefaultRoute(gateway netip.Addr) error {
	header := []byte{unix.AF_INET, 0, 0, 0, unix.RT_TABLE_MAIN, unix.RTPROT_STATIC, unix.RT_SCOPE_UNIVERSE, unix.RTN_UNICAST, 0, 0, 0, 0}
	return request(unix.RTM_NEWROUTE, netlink.Create|netlink.Excl, header, func(route *netlink.AttributeEncoder) { route.Bytes(unix.RTA_GATEWAY, gateway.AsSlice()) })
}
