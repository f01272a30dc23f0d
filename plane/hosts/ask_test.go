package hosts

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/netip"
	"net/url"
	"testing"
	"time"
)

func issue(t *testing.T, by *tls.Certificate, id string) *tls.Certificate {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IsCA: id == "", BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature}
	if uri, _ := url.Parse(id); id != "" {
		template.URIs = []*url.URL{uri}
	}
	if by == nil {
		by = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, by.Leaf, public, by.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	leaf, _ := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: append([][]byte{der}, by.Certificate...), PrivateKey: private, Leaf: leaf}
}

func TestOnlyTheHostsOwnIdentityIsAnAnswer(t *testing.T) {
	const id = "spiffe://cluster.local/ns/shop/sa/web"
	root := issue(t, nil, "")
	copied := *issue(t, root, id)
	copied.PrivateKey = issue(t, nil, id).PrivateKey
	for name, test := range map[string]struct {
		serves *tls.Certificate
		want   bool
	}{
		"its own":                     {issue(t, root, id), true},
		"by way of an intermediate":   {issue(t, issue(t, root, ""), id), true},
		"another workload's":          {issue(t, root, id+"2"), false},
		"another root's":              {issue(t, issue(t, nil, ""), id), false},
		"its own, without its key":    {&copied, false},
		"a port that does not answer": {nil, false},
	} {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			timeout := 50 * time.Millisecond
			if test.serves != nil {
				timeout = time.Minute
				go func() {
					if conn, err := listener.Accept(); err == nil {
						_ = tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{*test.serves}, ClientAuth: tls.RequireAnyClientCert, MaxVersion: version}).Handshake()
						conn.Close()
					}
				}()
			}
			at := netip.MustParseAddrPort(listener.Addr().String())
			q := question{address: at.Addr(), ports: []uint16{at.Port()}, identity: id, roots: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw})}
			if got := q.ask(t.Context(), timeout); got != test.want {
				t.Errorf("%s, under %s: answered is %t", name, tls.VersionName(version), got)
			}
			listener.Close()
		}
	}
}

func TestWhichClaimedAddressesAreDialled(t *testing.T) {
	all := []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
	own := []net.Addr{&net.IPNet{IP: net.IPv4(10, 0, 0, 1), Mask: net.CIDRMask(8, 32)}, &net.IPNet{IP: net.IPv4(127, 0, 0, 1), Mask: net.CIDRMask(8, 32)}}
	for text, want := range map[string]bool{
		"10.0.0.2": true, "2001:db8::1": true, "10.0.0.1": false, "127.0.0.2": false, "::1": false, "0.0.0.0": false,
		"169.254.169.254": false, "fe80::1": false, "fd00:ec2::254": false, "168.63.129.16": false, "224.0.0.1": false, "": false,
	} {
		if address, _ := netip.ParseAddr(text); MayDial(address, all, own) != want {
			t.Errorf("%q: want %t", text, want)
		}
	}
	loopback := []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
	for text, want := range map[string]bool{"127.0.0.2": true, "127.0.0.1": false, "10.0.0.2": false} {
		if MayDial(netip.MustParseAddr(text), loopback, own) != want {
			t.Errorf("%s, with only loopback allowed: want %t", text, want)
		}
	}
}
