package link

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/plane/action"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/link/listener"
)

const (
	// cacheLag is how long a request may take to reach this replica's cache. A caller who has proved nothing costs the API server nothing.
	cacheLag = 5 * time.Second
	// maxNamespaceInspections keeps one team from using up a replica.
	maxNamespaceInspections = 128
)

type inspectStream = onboardingv1.OperatorService_InspectServer

// Inspect implements the protocol's call of that name.
func (s *Server) Inspect(call *onboardingv1.InspectRequest, stream inspectStream) error {
	request := s.authorize(stream.Context(), call)
	if request == nil {
		return status.Error(codes.PermissionDenied, "the plane does not know the request: it has expired, has been used, or is for another plane; try again")
	}
	listener.LiftLimits(stream.Context())
	ctx, cancel := context.WithTimeoutCause(stream.Context(), onboardingv1.MaxInspectionTime, errors.New("an inspection lasts at most an hour; start another"))
	defer cancel()
	// The handler must return for a send to a reader that has stalled to end, so the work is done beside it.
	done := make(chan error, 1)
	go func() {
		done <- s.perHost.within("inspection", request.Namespace, maxNamespaceInspections, func() error { return s.inspect(ctx, call, request, stream) })
	}()
	var err error
	select {
	case err = <-done:
	case <-s.stopping.Done():
		err = errors.New("this replica of the plane is stopping; try again")
	case <-ctx.Done():
		listener.NoteStalled(stream.Context())
		err = context.Cause(ctx)
	}
	if onboardingv1.RefusalOf(err) != nil {
		err = fmt.Errorf("namespace %s already has %d inspections under way, which is the limit; end some", request.Namespace, maxNamespaceInspections)
	}
	if err != nil {
		return status.Error(codes.FailedPrecondition, status.Convert(err).Message())
	}
	return nil
}

// authorize returns the request whose secret a caller has, or nil. Whether a request exists is not told to anybody else.
func (s *Server) authorize(ctx context.Context, call *onboardingv1.InspectRequest) *onboarding.HostRequest {
	ctx, cancel := context.WithTimeout(ctx, cacheLag)
	defer cancel()
	defer s.unauthenticated.Enter(cancel)()
	sum := sha256.Sum256(call.GetSecret())
	for retries := 0; ; retries++ {
		request, _ := kube.Get[onboarding.HostRequest](ctx, s.Cluster, client.ObjectKey{Namespace: call.GetNamespace(), Name: call.GetName()})
		if request != nil && request.Spec.Inspection != nil && len(request.Spec.Hosts) == 1 &&
			!request.Expired(time.Now()) && request.DeletionTimestamp == nil &&
			subtle.ConstantTimeCompare([]byte(hex.EncodeToString(sum[:])), []byte(request.Spec.Inspection.SecretHash)) == 1 {
			return request
		}
		if !backoff.Sleep(ctx, backoff.Delay(retries, 10*time.Millisecond, time.Second)) {
			return nil
		}
	}
}

func (s *Server) inspect(ctx context.Context, call *onboardingv1.InspectRequest, request *onboarding.HostRequest, stream inspectStream) error {
	host, spec := types.NamespacedName{Namespace: request.Namespace, Name: request.Spec.Hosts[0]}, request.Spec.Inspection
	record, err := kube.Get[registration.WorkloadAutoRegistration](ctx, s.Cluster, host)
	if err != nil {
		return err
	}
	if err := record.CheckInspectable(host); err != nil {
		return err
	}
	if holder := record.Status.ActiveAgentConnection.ConnectedTo; holder != s.Replica.Name() && !call.GetForwarded() {
		return s.forward(ctx, holder, call, stream)
	}
	held, _ := s.inspectable.Load(host)
	link, linked := held.(*inspections)
	if !linked {
		return errLinkEnded
	}
	if spec.Operation == onboarding.OperationAgentLogs {
		if err := s.checkWholeHost(ctx, request, host); err != nil {
			return fmt.Errorf("the agent's log is that of the whole host: %w; for this workload alone, use `logs --sidecar` or `doctor`", err)
		}
	}
	// Only one deletion can succeed, so a secret is good once.
	if err := s.Cluster.Delete(ctx, request, client.Preconditions{UID: &request.UID}); err != nil {
		return fmt.Errorf("cannot use up the request: %w; try again", err)
	}
	s.Log.Info("an operator inspected a host", "audit", spec.Operation, "group", host.Namespace+"/"+record.Labels[kube.GroupLabel], "host", host.Name,
		"by", request.Spec.Requester, "logLevel", spec.Level)
	return link.run(ctx, wireInspection(spec), func(data []byte) error { return stream.Send(&onboardingv1.InspectResponse{Data: data}) })
}

func (s *Server) checkWholeHost(ctx context.Context, request *onboarding.HostRequest, host types.NamespacedName) error {
	enrollment, err := enroll.OfHost(ctx, s.Cluster, host)
	if enrollment == nil {
		return cmp.Or(err, errLinkEnded)
	}
	workloads, err := enroll.Workloads(ctx, s.Cluster.Live, enrollment)
	if err != nil {
		return err
	}
	return action.CheckRights(ctx, s.Cluster, request, workloads)
}

func wireInspection(spec *onboarding.Inspection) *onboardingv1.Inspection {
	operation := onboardingv1.Inspection_Operation_value["OPERATION_"+strings.ToUpper(strings.ReplaceAll(string(spec.Operation), "-", "_"))]
	asked := &onboardingv1.Inspection{
		Operation: onboardingv1.Inspection_Operation(operation), Follow: spec.Follow, Level: spec.Level,
		Since: durationpb.New(time.Duration(spec.SinceSeconds) * time.Second),
	}
	if spec.Tail != nil {
		asked.Tail = new(uint32(*spec.Tail)) //nolint:gosec // The definition bounds it.
	}
	return asked
}

// forward passes a call to the replica that holds the host's link, which checks the secret for itself.
func (s *Server) forward(ctx context.Context, holder string, call *onboardingv1.InspectRequest, stream inspectStream) error {
	conn, err := s.Replica.Dial(holder)
	if err != nil {
		return err
	}
	defer conn.Close()
	call.Forwarded = true
	answer, err := onboardingv1.NewOperatorServiceClient(conn).Inspect(ctx, call)
	for err == nil {
		var piece *onboardingv1.InspectResponse
		if piece, err = answer.Recv(); err == nil {
			err = stream.Send(piece)
		}
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case status.Code(err) == codes.Unavailable:
		return fmt.Errorf("replica %s cannot reach replica %s, which has the host's link: %s; try again, and check that the replicas may dial each other",
			s.Replica.Name(), holder, status.Convert(err).Message())
	}
	return err
}
