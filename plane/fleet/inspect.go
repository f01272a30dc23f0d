package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"mesh.internal/onboarding/api/diagnosis"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// Inspect writes a host's answer to an inspection. The answer is the host's own, so it is not safe for a terminal or a page as it is.
func (f Fleet) Inspect(ctx context.Context, host Host, inspection onboarding.Inspection, out io.Writer) error {
	if err := host.record.CheckInspectable(host.Key()); err != nil {
		return err
	}
	secret := []byte(rand.Text())
	sum := sha256.Sum256(secret)
	inspection.SecretHash = hex.EncodeToString(sum[:])
	spec := onboarding.HostRequestSpec{Hosts: []string{host.Name}, Inspection: &inspection}
	if host.Workload != "" && inspection.Operation == onboarding.OperationAgentLogs {
		spec.RequesterDetails = new(onboarding.UserDetails)
	}
	request, err := f.request(ctx, host.Namespace, spec)
	if err != nil {
		return err
	}
	defer f.withdraw(ctx, request)
	address := cmp.Or(f.PlaneAddress, request.Status.Plane.Endpoint)
	conn, err := dial(address, request.Status.Plane)
	if err != nil {
		return err
	}
	defer conn.Close()
	answer, err := onboardingv1.NewOperatorServiceClient(conn).Inspect(ctx,
		&onboardingv1.InspectRequest{Namespace: request.Namespace, Name: request.Name, Secret: secret})
	if err == nil {
		err = copyPieces(out, answer.Recv)
	}
	switch problem := status.Convert(err); {
	case errors.Is(err, io.EOF):
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case problem.Code() == codes.Unavailable, problem.Code() == codes.Unimplemented:
		return fmt.Errorf("cannot reach the plane at %s: %s; this machine must reach the port that hosts use, or give another way to it with --plane-address",
			address, problem.Message())
	default:
		return errors.New(problem.Message())
	}
}

// copyPieces leaves out the empty pieces by which a quiet host shows that it is there. The reader of a pipe gives up after a hundred of those.
func copyPieces(out io.Writer, receive func() (*onboardingv1.InspectResponse, error)) error {
	for {
		piece, err := receive()
		if err == nil && len(piece.GetData()) > 0 {
			_, err = out.Write(piece.GetData())
		}
		if err != nil {
			return err
		}
	}
}

// dial verifies the plane as a host does, by its advertised name and roots.
func dial(address string, plane *onboarding.PlaneAddress) (*grpc.ClientConn, error) {
	name, _, _ := net.SplitHostPort(plane.Endpoint)
	config := &tls.Config{ServerName: name, MinVersion: tls.VersionTLS12}
	if plane.TrustBundle != "" {
		trusted, err := roots.Parse([]byte(plane.TrustBundle))
		if err != nil {
			return nil, fmt.Errorf("cannot use the plane's trust bundle: %w", err)
		}
		config.RootCAs = roots.Pool(trusted)
	}
	return grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithStaticStreamWindowSize(256<<10))
}

// Diagnose runs a host's `doctor`.
func (f Fleet) Diagnose(ctx context.Context, host Host) (d diagnosis.Report, err error) {
	var report limitedBuffer
	if err := f.Inspect(ctx, host, onboarding.Inspection{Operation: onboarding.OperationDoctor}, &report); err != nil {
		return d, err
	}
	if err := json.Unmarshal(report, &d); err != nil {
		return d, fmt.Errorf("cannot read the host's report: %w", err)
	}
	return d, nil
}

type limitedBuffer []byte

func (b *limitedBuffer) Write(data []byte) (int, error) {
	*b = append(*b, data...)
	if len(*b) > 1<<20 {
		return 0, errors.New("the host's report is over the limit of 1 MiB")
	}
	return len(data), nil
}
