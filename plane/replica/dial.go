package replica

import (
	"crypto/tls"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"mesh.internal/onboarding/plane/kube/naming"
)

const (
	addressAnnotation     = "onboarding.mesh.internal/address"
	certificateAnnotation = "onboarding.mesh.internal/certificate"
)

// Contact is how other replicas reach one.
type Contact struct {
	Address string
	// Certificate is nil for a replica that serves without TLS.
	Certificate *tls.Certificate
}

// Publish has the replica's Lease carry its contact. Only the plane can write a Lease, so
// replicas verify each other by it, whoever has issued their certificates.
func (r *Replica) Publish(contact func() Contact) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.contact = contact
}

func (r *Replica) contactAnnotations() map[string]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.contact == nil {
		return nil
	}
	contact := r.contact()
	notes := map[string]string{addressAnnotation: contact.Address}
	if contact.Certificate != nil {
		notes[certificateAnnotation] = digest(contact.Certificate.Certificate[0])
	}
	return notes
}

func digest(certificate []byte) string { return naming.Hash(certificate, 64) }

// Dial returns a connection to another replica.
func (r *Replica) Dial(name string) (*grpc.ClientConn, error) {
	r.mu.Lock()
	other := r.peers[name]
	r.mu.Unlock()
	if other.address == "" {
		return nil, fmt.Errorf("the address of replica %s is not known; try again in a few seconds, and check that it has --peer-address", name)
	}
	transport := insecure.NewCredentials()
	if other.certificate != "" {
		transport = credentials.NewTLS(&tls.Config{
			MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, //nolint:gosec // VerifyConnection takes its place.
			VerifyConnection: func(state tls.ConnectionState) error {
				if digest(state.PeerCertificates[0].Raw) != other.certificate {
					return errors.New("its certificate is not the one in its Lease")
				}
				return nil
			},
		})
	}
	return grpc.NewClient("passthrough:///"+other.address, grpc.WithTransportCredentials(transport),
		grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(128<<10))
}
