package hosts

import (
	"crypto/sha256"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
)

// Session is one link as Hosts sees it: what the host last said, and
// what it has yet to be told.
type Session struct {
	key        types.NamespacedName
	enrollment string
	hello      *onboardingv1.Hello
	source     netip.Addr
	since      time.Time
	pending    chan struct{}
	reports    *rate.Limiter

	// Only the reconciler of the session's key uses these.
	memory   *Memory
	sentBoot [sha256.Size]byte
	standing *onboardingv1.Standing
	// The tokens sent since the host's last state, which does not list them yet.
	sentTokens  []*onboardingv1.MeshToken
	tokensAfter uint64

	mu     sync.Mutex
	state  *onboardingv1.HostState
	orders Orders
	ending *Ending
}

// Orders are the messages that wait for a host. A newer one replaces an older of its kind.
type Orders struct {
	Tokens   []*onboardingv1.MeshToken
	Boot     *onboardingv1.BootConfig
	Standing *onboardingv1.Standing
	// Refusal ends the link.
	Refusal *onboardingv1.Refusal
}

func newSession(enrollment *onboarding.Enrollment, hello *onboardingv1.Hello, source netip.Addr, state *onboardingv1.HostState) *Session {
	return &Session{
		key: enroll.HostKey(enrollment), enrollment: enrollment.Name, hello: hello, source: source, state: state,
		since: time.Now().Truncate(time.Microsecond), pending: make(chan struct{}, 1), reports: newReportLimit(), memory: new(Memory),
	}
}

// Pending signals that there are orders to take.
func (s *Session) Pending() <-chan struct{} { return s.pending }

// Take returns the waiting orders.
func (s *Session) Take() Orders {
	s.mu.Lock()
	defer s.mu.Unlock()
	orders := s.orders
	s.orders = Orders{}
	return orders
}

func (s *Session) link() *Link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &Link{Hello: s.hello, Source: s.source, Since: s.since, State: s.state, Ending: s.ending}
}

func (s *Session) order(change func(*Orders)) {
	s.mu.Lock()
	change(&s.orders)
	s.mu.Unlock()
	select {
	case s.pending <- struct{}{}:
	default:
	}
}

func (s *Session) refuse(refusal *onboardingv1.Refusal) {
	s.order(func(o *Orders) { o.Refusal = refusal })
}

// sendBoot remembers only a digest, since a replica holds thousands of sessions.
func (s *Session) sendBoot(config *onboardingv1.BootConfig) {
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(config)
	if digest := sha256.Sum256(encoded); digest != s.sentBoot {
		s.sentBoot = digest
		s.order(func(o *Orders) { o.Boot = config })
	}
}

func (s *Session) sendStanding(standing *onboardingv1.Standing) {
	if !proto.Equal(standing, s.standing) {
		s.standing = standing
		s.order(func(o *Orders) { o.Standing = standing })
	}
}

func (s *Session) sendToken(token *onboardingv1.MeshToken) {
	s.sentTokens = append(s.sentTokens, token)
	s.order(func(o *Orders) { o.Tokens = append(o.Tokens, token) })
}

// heldTokens returns the tokens that the host has, or is about to have.
func (s *Session) heldTokens(state *onboardingv1.HostState) []*onboardingv1.MeshToken {
	if state.GetSequence() != s.tokensAfter {
		s.sentTokens, s.tokensAfter = nil, state.GetSequence()
	}
	return slices.Concat(state.GetMeshTokens(), s.sentTokens)
}

// Attach opens a session for a link that an enrolled host has proved. A
// returning host is one that was enrolled before this link.
func (h *Hosts) Attach(enrollment *onboarding.Enrollment, hello *onboardingv1.Hello, source netip.Addr, state *onboardingv1.HostState, returning bool) (*Session, error) {
	session := newSession(enrollment, hello, source, state)
	h.mu.Lock()
	defer h.mu.Unlock()
	if holder := h.sessions[session.key]; holder != nil {
		if holder.link().Ending == nil && holder.hello.GetInstance() != hello.GetInstance() {
			return nil, stillConnected(session.key.Name)
		}
		holder.refuse(superseded())
	}
	h.sessions[session.key] = session
	if returning {
		h.enqueue(session.key, priorityReturning)
	} else {
		h.enqueue(session.key, priorityNew)
	}
	return session, nil
}

// Report takes a host's new state.
func (h *Hosts) Report(session *Session, state *onboardingv1.HostState) {
	session.mu.Lock()
	before := session.state
	session.state = state
	session.mu.Unlock()
	h.enqueue(session.key, reportPriority(before, state, session.reports.Allow()))
}

// Detach says that a link has ended.
func (h *Hosts) Detach(session *Session, ending Ending) {
	session.mu.Lock()
	session.ending = &ending
	session.mu.Unlock()
	h.enqueue(session.key, priorityReturning)
}

// Sessions counts the links whose records are not closed yet.
func (h *Hosts) Sessions() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.sessions)
}

func (h *Hosts) session(key types.NamespacedName) *Session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sessions[key]
}

func (h *Hosts) drop(session *Session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sessions[session.key] == session {
		delete(h.sessions, session.key)
	}
}

// linked reports whether this replica holds the link of a registration's host, which it may not say yet.
func (h *Hosts) linked(record *registration.WorkloadAutoRegistration) bool {
	session := h.session(types.NamespacedName{Namespace: record.Namespace, Name: record.Name})
	return session != nil && session.link().Ending == nil && !isCopy(session.hello, record)
}
