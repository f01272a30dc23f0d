package relay

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// maxQueries is how many may wait for the host's nameservers. One more is dropped, and its client asks again.
	maxQueries = 512
	// serverTimeout leaves time for a second nameserver within the 5 s that glibc waits.
	serverTimeout = 2 * time.Second
	idleTimeout   = 10 * time.Second
	// maxAnswers fits the 512 bytes that every client takes over UDP, whatever the name.
	maxAnswers = 8
	ttlSeconds = 5
)

// Nameservers returns the host's, as its C library reads them.
func Nameservers() []netip.Addr {
	text, _ := os.ReadFile("/etc/resolv.conf")
	var servers []netip.Addr
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" && len(servers) < 3 {
			if server, err := netip.ParseAddr(words[1]); err == nil {
				servers = append(servers, server)
			}
		}
	}
	if servers == nil {
		return []netip.Addr{Localhost()}
	}
	return servers
}

// resolver answers for the mesh's names, and passes any other query on as it is.
type resolver struct {
	names      *names
	forSidecar bool
}

func newResolver(names *names, at net.Addr) resolver {
	return resolver{names: names, forSidecar: portOf(at) == SidecarDNSPort}
}

func (r resolver) servePackets(conn net.PacketConn) {
	for places, buffer := make(chan struct{}, maxQueries), make([]byte, 4096); ; {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			time.Sleep(50 * time.Millisecond)
			continue
		}
		query := bytes.Clone(buffer[:n])
		// The mesh's names must not wait behind a nameserver that is down.
		if reply := r.answer(query); reply != nil {
			_, _ = conn.WriteTo(reply, from)
			continue
		}
		select {
		case places <- struct{}{}:
			go func() {
				defer func() { <-places }()
				if reply := ask("udp", query); reply != nil {
					_, _ = conn.WriteTo(reply, from)
				}
			}()
		default:
		}
	}
}

func (r resolver) serveStream(conn *net.TCPConn) {
	for conn.SetDeadline(time.Now().Add(idleTimeout)) == nil {
		query, err := readMessage(conn)
		if err != nil {
			return
		}
		reply := r.answer(query)
		if reply == nil {
			reply = ask("tcp", query)
		}
		if reply == nil || writeMessage(conn, reply) != nil {
			return
		}
	}
}

// answer is nil unless the query is for the addresses of one of the mesh's names.
func (r resolver) answer(raw []byte) []byte {
	var query dnsmessage.Message
	if query.Unpack(raw) != nil || query.Response || len(query.Questions) != 1 {
		return nil
	}
	asked := query.Questions[0]
	addresses := r.names.lookUp(strings.ToLower(strings.TrimSuffix(asked.Name.String(), ".")), r.forSidecar)
	if len(addresses) == 0 || asked.Type != dnsmessage.TypeA && asked.Type != dnsmessage.TypeAAAA {
		return nil
	}
	reply := dnsmessage.Message{Questions: query.Questions, Header: dnsmessage.Header{
		ID: query.ID, Response: true, Authoritative: true, RecursionDesired: query.RecursionDesired, RecursionAvailable: true,
	}}
	for _, address := range addresses {
		// The workload has no IPv6 route, so it gets no such address.
		if asked.Type == dnsmessage.TypeA && address.Is4() && len(reply.Answers) < maxAnswers {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: asked.Name, Class: asked.Class, TTL: ttlSeconds}, Body: &dnsmessage.AResource{A: address.As4()},
			})
		}
	}
	packed, _ := reply.Pack()
	return packed
}

// ask returns the reply of the first nameserver that has one.
func ask(network string, query []byte) []byte {
	for _, server := range Nameservers() {
		if reply, err := exchange(network, netip.AddrPortFrom(server, 53), query); err == nil {
			return reply
		}
	}
	return nil
}

func exchange(network string, server netip.AddrPort, query []byte) ([]byte, error) {
	conn, err := net.DialTimeout(network, server.String(), serverTimeout)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(serverTimeout))
	if network == "tcp" {
		if err := writeMessage(conn, query); err != nil {
			return nil, err
		}
		return readMessage(conn)
	}
	if _, err := conn.Write(query); err != nil {
		return nil, err
	}
	reply := make([]byte, 4096)
	n, err := conn.Read(reply)
	return reply[:n], err
}

func readMessage(stream io.Reader) ([]byte, error) {
	var length uint16
	if err := binary.Read(stream, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	message := make([]byte, length)
	_, err := io.ReadFull(stream, message)
	return message, err
}

func writeMessage(stream io.Writer, message []byte) error {
	_, err := stream.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)) //nolint:gosec // It was read with such a length, or is short.
	return err
}
