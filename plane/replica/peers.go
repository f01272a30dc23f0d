package replica

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
)

// peer is another replica's Lease, timed by this replica's clock alone.
type peer struct {
	started time.Time
	version string
	changed time.Time
	// address and certificate are its Contact's, with the certificate as a digest.
	address, certificate string
}

// observe records a renewal and the Leases seen with it, and returns those that have expired.
func (r *Replica) observe(now time.Time, leases []coordinationv1.Lease) (expired []coordinationv1.Lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.inTouch() {
		// The others could not renew either, for all this replica knows.
		r.steadySince, r.peers, r.seenAlive = now, nil, map[string]bool{}
	}
	r.renewed = now
	peers := make(map[string]peer, len(leases))
	for _, lease := range leases {
		name := ptr.Deref(lease.Spec.HolderIdentity, "")
		if name == r.name || lease.Spec.AcquireTime == nil {
			continue
		}
		seen := r.peers[name]
		if seen.version != lease.ResourceVersion {
			// At the first look, a Lease may be that of a replica that died long ago.
			r.seenAlive[name] = r.peers != nil
			seen = peer{started: lease.Spec.AcquireTime.Time, version: lease.ResourceVersion, changed: now}
			seen.address, seen.certificate = lease.Annotations[addressAnnotation], lease.Annotations[certificateAnnotation]
		}
		if now.Sub(seen.changed) > time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second {
			expired = append(expired, lease)
		}
		peers[name] = seen
	}
	r.peers = peers
	return expired
}

// MayHold reports whether the named replica can still hold a link that opened
// at a time. It cannot if it has died or restarted since.
func (r *Replica) MayHold(name string, opened time.Time) bool {
	if name == r.name {
		return !opened.Before(r.started)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if seen, ok := r.peers[name]; ok {
		return !opened.Before(seen.started)
	}
	// The replica may be newer than the last look at the Leases.
	return opened.After(r.renewed.Add(-r.duration / 2))
}

// SeenAlive reports whether another replica has shown any life while this one has been in touch.
func (r *Replica) SeenAlive(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.seenAlive[name]
}

// Late reports whether another replica has missed two renewals of its Lease, and so may be dead already.
func (r *Replica) Late(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen, ok := r.peers[name]
	return ok && r.renewed.Sub(seen.changed) > r.duration*3/10
}
