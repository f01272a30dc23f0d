package registry

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/equality"

	"mesh.internal/onboarding/plane/crd/registration"
)

const (
	// The trickle shows the leader, which may be another replica, that hosts are still returning.
	herdTrickle = 20
	herdBurst   = 200
	// A herd is over after a lull, or when its first host has waited the limit.
	herdLull  = 2 * time.Second
	herdLimit = time.Minute
)

// herd holds back the writes that only note a host's new link, while a dead
// replica's hosts return faster than a trickle. Each costs more than the
// handshake of a host that is still cut off.
type herd struct {
	trickle *rate.Limiter
	release func(*Session)

	mu      sync.Mutex
	waiting map[*Session]bool
	began   time.Time
	end     *time.Timer
}

func newHerd(release func(*Session)) *herd {
	return &herd{trickle: rate.NewLimiter(herdTrickle, herdBurst), release: release}
}

// holds reports whether a session must wait to be released. None waits twice.
func (h *herd) holds(session *Session) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if session.herded {
		return h.waiting[session]
	}
	if session.herded = true; h.trickle.Allow() {
		return false
	}
	if h.waiting == nil {
		h.waiting, h.began, h.end = map[*Session]bool{}, time.Now(), time.AfterFunc(herdLull, h.flush)
	} else if time.Since(h.began) < herdLimit-herdLull {
		h.end.Reset(herdLull)
	}
	h.waiting[session] = true
	return true
}

func (h *herd) flush() {
	h.mu.Lock()
	waiting := h.waiting
	h.waiting = nil
	h.mu.Unlock()
	for session := range waiting {
		h.release(session)
	}
}

// onlyLinkChanged reports whether a status has no news but that its host has moved from a dead replica.
func (r *Registry) onlyLinkChanged(read, next registration.Status) bool {
	next.ActiveAgentConnection = read.ActiveAgentConnection
	return r.ofDeadReplica(read.ActiveAgentConnection) && equality.Semantic.DeepEqual(read, next)
}
