package capture

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/sidecar/sockets"
)

// family is IPv4 or IPv6.
type family struct {
	id                    nftables.TableFamily
	loopback, passthrough netip.Prefix
	// The offsets of the addresses in a packet's header.
	source, destination uint32
	// sockets is the file under /proc/net that lists its TCP sockets.
	sockets string
}

func ipv4() family {
	return family{nftables.TableFamilyIPv4, netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("127.0.0.6/32"), 12, 16, "tcp"}
}

func ipv6() family {
	return family{nftables.TableFamilyIPv6, netip.MustParsePrefix("::1/128"), netip.MustParsePrefix("::6/128"), 8, 24, "tcp6"}
}

func (f family) table() *nftables.Table { return &nftables.Table{Family: f.id, Name: tableName} }

func (f family) from(prefix netip.Prefix) rule { return inRange(f.source, prefix) }

func (f family) to(prefix netip.Prefix) rule { return inRange(f.destination, prefix) }

func inRange(offset uint32, prefix netip.Prefix) rule {
	if prefix.Bits() == 0 {
		return nil
	}
	network := prefix.Masked().Addr().AsSlice()
	return rule{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: length(network)},
		mask(net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())),
		equals(network),
	}
}

func length(data []byte) uint32 { return uint32(len(data)) } //nolint:gosec // At most 16.

func mask(bits []byte) *expr.Bitwise {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: length(bits), Mask: bits, Xor: make([]byte, len(bits))}
}

func equals(data []byte) *expr.Cmp { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func meta(key expr.MetaKey, value []byte) rule {
	return rule{&expr.Meta{Key: key, Register: 1}, equals(value)}
}

func native(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

func isTCP() rule { return meta(expr.MetaKeyL4PROTO, []byte{unix.IPPROTO_TCP}) }

func notTCP() rule {
	return rule{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{unix.IPPROTO_TCP}}}
}

// opening matches the packet that opens a TCP connection, or with CmpOpNeq any other.
func opening(op expr.CmpOp) rule {
	const flagsOffset, syn, ack = 13, 0x02, 0x10
	return rule{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1},
		mask([]byte{syn | ack}),
		&expr.Cmp{Op: op, Register: 1, Data: []byte{syn}},
	}
}

func toPort(port uint16) rule { return toPortOf(unix.IPPROTO_TCP, port) }

func toPortOf(protocol byte, port uint16) rule {
	return append(meta(expr.MetaKeyL4PROTO, []byte{protocol}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		equals(binary.BigEndian.AppendUint16(nil, port)))
}

func toThisHost() rule {
	return rule{&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}, equals(native(unix.RTN_LOCAL))}
}

func ownedBy(uid uint32) rule { return meta(expr.MetaKeySKUID, native(uid)) }

func marked() rule { return meta(expr.MetaKeyMARK, native(sockets.OwnMark)) }

func arrivesBy(name string) rule { return meta(expr.MetaKeyIIFNAME, interfaceBytes(name)) }

func leavesBy(name string) rule { return meta(expr.MetaKeyOIFNAME, interfaceBytes(name)) }

// interfaceBytes reads a final + as iptables does: any ending.
func interfaceBytes(name string) []byte {
	if prefix, ok := strings.CutSuffix(name, "+"); ok {
		return []byte(prefix)
	}
	return append([]byte(name), make([]byte, unix.IFNAMSIZ-len(name))...)
}

// pass leaves a connection to the host's other rules.
func pass() rule { return rule{&expr.Verdict{Kind: expr.VerdictAccept}} }

func refuse() rule { return rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}} }

func goTo(chain string) rule { return rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

func count() rule { return rule{&expr.Counter{}} }

// keepDestination translates a connection to where it was going, so that no later NAT chain sees it.
func (f family) keepDestination() rule {
	return rule{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.destination, Len: length(f.loopback.Addr().AsSlice())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.id), RegAddrMin: 1, RegAddrMax: 1},
	}
}

func redirectTo(port uint16) rule {
	return rule{
		&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.Redir{RegisterProtoMin: 1, RegisterProtoMax: 1, Flags: unix.NF_NAT_RANGE_PROTO_SPECIFIED},
	}
}
