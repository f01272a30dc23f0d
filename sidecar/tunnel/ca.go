package tunnel

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/net/dns/dnsmessage"

	"mesh.internal/onboarding/sidecar/netns"
)

// CAAddress is where the tunnel to a CA that is not istiod listens, for the sidecar with a status port.
func CAAddress(statusPort uint16) string {
	return fmt.Sprintf("127.13.%d.%d:15012", statusPort>>8, statusPort&0xff)
}

// CATarget is pilot-agent's CA_ADDR for that tunnel. pilot-agent verifies the CA by the name
// that it dials and has no setting for another. So this is gRPC's way to dial the CA's own
// name, but to look it up at a DNS server of our choice, which ServeCA runs.
func CATarget(statusPort uint16, name string) string {
	return fmt.Sprintf("dns://%s/%s:15012", CAAddress(statusPort), name)
}

// ServeCA is Serve, beside a DNS server at the same address that gives that address for every name.
func ServeCA(ctx context.Context, network netns.Namespace, address string, carry Carry, report func(error)) {
	for ctx.Err() == nil {
		var queries net.PacketConn
		err := network.Do(func() (err error) {
			queries, err = new(net.ListenConfig).ListenPacket(ctx, "udp", address)
			return err
		})
		if err != nil {
			retryLater(ctx, err, report)
			continue
		}
		go answerAll(queries, netip.MustParseAddrPort(address).Addr())
		Serve(ctx, network, address, carry, report)
		_ = queries.Close()
	}
}

func answerAll(queries net.PacketConn, own netip.Addr) {
	for buffer := make([]byte, 1500); ; {
		n, from, err := queries.ReadFrom(buffer)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if query.Unpack(buffer[:n]) != nil || query.Response || len(query.Questions) != 1 {
			continue
		}
		reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true}, Questions: query.Questions}
		if asked := query.Questions[0]; asked.Type == dnsmessage.TypeA {
			reply.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: asked.Name, Class: asked.Class},
				Body: &dnsmessage.AResource{A: own.As4()}}}
		}
		if packed, err := reply.Pack(); err == nil {
			// The sidecar asks again.
			_, _ = queries.WriteTo(packed, from)
		}
	}
}
