package hosts

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
)

// sweeper is the leader's clock. It shows the fleet to Liveness, and queues the hosts for which something is due.
type sweeper struct {
	*Hosts
	records     *kube.CacheView[*registration.WorkloadAutoRegistration]
	enrollments *kube.CacheView[*onboarding.Enrollment]
	absentHosts *kube.CacheView[*onboarding.AbsentHost]
	asker       *asker

	// These last for one term.
	term     time.Time
	liveness *Liveness
	held     map[types.NamespacedName]int
}

// Start sweeps until ctx ends.
func (s *sweeper) Start(ctx context.Context) error {
	ticker := time.NewTicker(s.Timing.Sweep())
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		term, leading := s.Replica.Term()
		opened := s.opened.Load()
		if !leading || opened == nil || !s.records.Whole() || !s.enrollments.Whole() {
			s.publish(nil, nil, Findings{})
			s.verdicts.Store(nil)
			continue
		}
		if !term.Equal(s.term) {
			s.term, s.liveness, s.held = term, NewLiveness(s.Timing, time.Now()), nil
		}
		err := s.sweep(ctx, latest(s.Replica.InTouchSince(), *opened))
		if err != nil && !failing && ctx.Err() == nil {
			s.Log.Warn("cannot clear out old enrollments and tokens", "error", err)
		}
		failing = err != nil
	}
}

func (s *sweeper) sweep(ctx context.Context, reachable time.Time) error {
	enrollments := s.enrollments.All()
	absent := make(map[types.NamespacedName]*onboarding.Enrollment, len(enrollments))
	for _, enrollment := range enrollments {
		if s.Serves(enrollment.Spec.Namespace) {
			absent[enroll.HostKey(enrollment)] = enrollment
		}
	}
	for _, answer := range s.asker.take() {
		s.liveness.NoteAnswer(answer.host, answer.answered, answer.at)
	}
	// Without its own addresses the plane asks nobody. Most sweeps have nobody to ask.
	own := sync.OnceValue(func() []net.Addr { addresses, _ := net.InterfaceAddrs(); return addresses })
	fleet := Fleet{Now: time.Now(), Reachable: reachable, MaxSilence: func(m Member) time.Duration { return s.maxSilence(ctx, m, own()) }}
	for _, record := range s.records.All() {
		if key := client.ObjectKeyFromObject(record); isOurs(record, absent[key]) {
			fleet.Members = append(fleet.Members, s.member(record, absent[key]))
			delete(absent, key)
		}
	}
	findings := s.liveness.Sweep(fleet)
	s.verdicts.Store(&findings.Verdicts)
	for key, verdict := range findings.Verdicts {
		if verdict.Action == Check || verdict.Action == Withdraw {
			s.enqueue(key, priorityWithdrawal)
		} else {
			s.enqueue(key, priorityNew)
		}
	}
	s.asker.queue(ctx, findings.Ask)
	for _, m := range findings.LookUp {
		s.LookUpSilent(ctx, m.Enrollment.Name)
	}
	s.publish(fleet.Members, s.absentHosts.All(), findings)
	s.announceBrakes(ctx, fleet.Members, findings.Held)

	// What is left undone waits for a sweep that has looked again.
	ctx, cancel := context.WithTimeout(ctx, s.Timing.Sweep())
	defer cancel()
	return s.keepHouse(ctx, fleet, absent)
}

func (s *sweeper) member(record *registration.WorkloadAutoRegistration, enrollment *onboarding.Enrollment) Member {
	m := Member{Registration: record, Enrollment: enrollment, Group: groupOf(record, enrollment), Connected: s.holderAlive(record) || s.linked(record)}
	if named := record.Status.ActiveAgentConnection; named != nil && !m.Connected {
		m.HolderNeverSeen = !s.Replica.SeenAlive(named.ConnectedTo)
	} else if named != nil {
		m.HolderLate = s.Replica.Late(named.ConnectedTo) && !s.linked(record)
	}
	return m
}

// maxSilence is 0 for a host whose sidecar the plane cannot ask, or whose answer must not count.
func (s *sweeper) maxSilence(ctx context.Context, m Member, own []net.Addr) time.Duration {
	address, _ := netip.ParseAddr(m.Registration.Status.Address)
	if m.Enrollment == nil || len(own) == 0 || !MayDial(address, s.AskRanges, own) {
		return 0
	}
	group, template := s.templateOf(ctx, m.Group)
	if template == nil || template.Proxyless() {
		return 0
	}
	// A host that the plane itself turns away is silent for good reason.
	if allowed, err := s.Authorize(ctx, m.Enrollment, group); err != nil || allowed.Link != nil || allowed.Objection != nil {
		return 0
	}
	return boot.MaxSilence(group)
}

func (s *sweeper) templateOf(ctx context.Context, name types.NamespacedName) (*networkingv1.WorkloadGroup, *boot.Template) {
	group, _ := kube.Get[networkingv1.WorkloadGroup](ctx, s.Cluster, name)
	if group == nil {
		return nil, nil
	}
	template, _ := s.Source.Template(ctx, group)
	return group, template
}

// question takes the address, the ports and the identity from what the plane has put on the host's entry.
func (s *sweeper) question(ctx context.Context, m Member) (question, bool) {
	record := m.Registration
	group, template := s.templateOf(ctx, m.Group)
	if template == nil {
		return question{}, false
	}
	trust, err := s.Source.Trust(ctx, record.Namespace, template.Revision())
	entry := boot.Entry(group, record)
	q := question{
		roots:    trust.Roots,
		identity: fmt.Sprintf("spiffe://%s/ns/%s/sa/%s", template.TrustDomain(), record.Namespace, entry.GetServiceAccount()),
	}
	q.address, _ = netip.ParseAddr(record.Status.Address)
	ports := s.routes.To(routedEntry(record, entry, nil, template)).Ports()
	for _, declared := range entry.GetPorts() {
		if !slices.Contains(ports, declared) {
			ports = append(ports, declared)
		}
	}
	for _, port := range ports {
		if port > 0 && port <= math.MaxUint16 && len(q.ports) < maxAskPorts {
			q.ports = append(q.ports, uint16(port))
		}
	}
	return q, err == nil && len(q.ports) > 0
}

// announceBrakes tells of each group that the brake starts or stops holding.
func (s *sweeper) announceBrakes(ctx context.Context, members []Member, held map[types.NamespacedName]int) {
	sizes := map[types.NamespacedName]int{}
	for _, m := range members {
		sizes[m.Group]++
	}
	for name, size := range sizes {
		if (s.held[name] > 0) != (held[name] > 0) {
			s.announceBrake(ctx, name, held[name], size)
		}
	}
	s.held = held
}

func (s *sweeper) announceBrake(ctx context.Context, name types.NamespacedName, held, total int) {
	group, _ := kube.Get[networkingv1.WorkloadGroup](ctx, s.Cluster, name)
	// Events that share an action are merged, and then no longer say which came last.
	action := fmt.Sprint("Brake", time.Now().Unix())
	switch {
	case group == nil:
	case held == 0:
		s.Log.Info("the brake no longer holds a group", "group", name)
		// BrakeReleased means that the brake no longer keeps any host of the group in rotation.
		kube.Event{Reason: "BrakeReleased", Action: action, Message: "the brake no longer holds any host", Normal: true}.Record(s.Events, group)
	default:
		s.Log.Warn("the brake holds hosts of a group", "group", name, "held", held, "hosts", total)
		// BrakeApplied means that so many hosts went silent or lost admission at once that the plane keeps them in rotation.
		kube.Event{Reason: "BrakeApplied", Action: action, Message: fmt.Sprintf(
			"%d of %d hosts fell silent or out of policy, together with most of the group or the fleet, so none is withdrawn for up to %s; "+
				"if they are really gone, run `onboarding-plane brake release %s`", held, total, s.Timing.BrakeLimit, name)}.Record(s.Events, group)
	}
}
