package token

import (
	"context"
	"crypto/subtle"
	"math"
	"net/netip"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube"
)

const (
	// recentKeys covers every join that can lie between its spend and its enrollment.
	recentKeys = 256
	// resumeGrace is how long after a token's expiry a join that was cut short can go on.
	resumeGrace  = time.Hour
	spendTimeout = 20 * time.Second
	newTokenFix  = "give the host a new token, from `onboarding-plane token create`"
)

// Use is one host's attempt to use a token.
type Use struct {
	Group    types.NamespacedName
	Evidence *onboardingv1.TokenEvidence
	// Key is the fingerprint of the host's key, and Source is where it connects from.
	Key    string
	Source netip.Addr
}

func (u Use) token() client.ObjectKey {
	return client.ObjectKey{Namespace: u.Group.Namespace, Name: u.Evidence.GetId()}
}

// Unknown is the one refusal that a host without a token's secret can get.
func Unknown() *onboardingv1.Refusal {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_TOKEN_UNKNOWN, newTokenFix,
		"the plane does not know this join token: it was deleted, or made for another plane or group")
}

// judge returns why a use is refused, or nil. A key that has already used the
// token may use it again, because its join may have been cut short.
func judge(record *onboarding.JoinToken, use Use, now time.Time) *onboardingv1.Refusal {
	if subtle.ConstantTimeCompare([]byte(hash(use.Evidence.GetSecret())), []byte(record.Spec.SecretHash)) != 1 || record.Spec.Group != use.Group.Name {
		return Unknown()
	}
	switch state := StateOf(record, now); {
	case state == Revoked:
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_TOKEN_REVOKED, newTokenFix, "join token %s has been revoked", record.Name)
	case slices.Contains(record.Status.RecentKeys, use.Key) && now.Before(record.Spec.ExpiresAt.Add(resumeGrace)):
	case state == Spent:
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_TOKEN_SPENT, newTokenFix,
			"join token %s is spent: it allowed %d host(s)", record.Name, record.Spec.Uses)
	case state == Expired:
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_TOKEN_EXPIRED, newTokenFix,
			"join token %s expired at %s", record.Name, record.Spec.ExpiresAt.UTC().Format(time.RFC3339))
	}
	inRange := func(text string) bool {
		allowed, err := netip.ParsePrefix(text)
		return err == nil && allowed.Contains(use.Source)
	}
	if len(record.Spec.AllowedRanges) > 0 && !slices.ContainsFunc(record.Spec.AllowedRanges, inRange) {
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_TOKEN_ADDRESS,
			"make a token whose --allow-range holds that address, as the plane sees it",
			"join token %s cannot be used from %s", record.Name, use.Source)
	}
	return nil
}

// Ledger spends tokens. The API server's compare-and-swap makes a spend
// atomic across replicas; uses that arrive together share one write.
type Ledger struct {
	cluster  kube.Cluster
	enrolled func(context.Context, types.NamespacedName) (int, error)

	mu sync.Mutex
	// waiting has an entry for each token that is being written.
	waiting map[client.ObjectKey][]spend
}

type spend struct {
	use    Use
	result chan error
}

// NewLedger returns a ledger of a cluster's tokens. enrolled counts the hosts that a token has enrolled and that are still known.
func NewLedger(cluster kube.Cluster, enrolled func(context.Context, types.NamespacedName) (int, error)) *Ledger {
	return &Ledger{cluster: cluster, enrolled: enrolled, waiting: map[client.ObjectKey][]spend{}}
}

// restoreCount keeps a token from being spent twice after a restore, which drops its status.
func (l *Ledger) restoreCount(ctx context.Context, record *onboarding.JoinToken) error {
	if record.Status.Used > 0 {
		return nil
	}
	count, err := l.enrolled(ctx, client.ObjectKeyFromObject(record))
	record.Status.Used = int32(min(count, math.MaxInt32)) //nolint:gosec // It is bounded.
	return err
}

// Check returns whether a token's hosts are ephemeral, and the refusal that Spend would, as far as the cache knows.
func (l *Ledger) Check(ctx context.Context, use Use) (ephemeral bool, err error) {
	if len(validation.IsDNS1123Subdomain(use.Evidence.GetId())) > 0 {
		return false, Unknown()
	}
	record := new(onboarding.JoinToken)
	if found, err := l.cluster.FindFresh(ctx, use.token(), record); err != nil {
		return false, err
	} else if !found {
		return false, Unknown()
	}
	if refusal := judge(record, use, time.Now()); refusal != nil {
		return false, refusal
	}
	return record.Spec.Ephemeral, nil
}

// Spend counts one use, or returns why not.
func (l *Ledger) Spend(ctx context.Context, use Use) error {
	request := spend{use: use, result: make(chan error, 1)}
	l.mu.Lock()
	queue, writing := l.waiting[use.token()]
	l.waiting[use.token()] = append(queue, request)
	l.mu.Unlock()
	if !writing {
		go l.drain(context.WithoutCancel(ctx), use.token())
	}
	select {
	case err := <-request.result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *Ledger) drain(ctx context.Context, token client.ObjectKey) {
	for {
		l.mu.Lock()
		batch := l.waiting[token]
		if len(batch) == 0 {
			delete(l.waiting, token)
			l.mu.Unlock()
			return
		}
		l.waiting[token] = nil
		l.mu.Unlock()

		refusals, err := l.write(ctx, token, batch)
		for i, request := range batch {
			if err == nil && refusals[i] != nil {
				request.result <- refusals[i]
			} else {
				request.result <- err
			}
		}
	}
}

// write tries the cached token first, and the live one after a conflict.
func (l *Ledger) write(ctx context.Context, token client.ObjectKey, batch []spend) ([]*onboardingv1.Refusal, error) {
	ctx, cancel := context.WithTimeout(ctx, spendTimeout)
	defer cancel()
	for reader, live := client.Reader(l.cluster), false; ; reader, live = l.cluster.Live, true {
		record := new(onboarding.JoinToken)
		// A token that is gone leaves the record empty, which refuses every use.
		if _, err := kube.Find(ctx, reader, token, record); err != nil {
			return nil, err
		}
		if err := l.restoreCount(ctx, record); err != nil {
			return nil, err
		}
		before := record.Status.Used
		refusals := make([]*onboardingv1.Refusal, len(batch))
		for i, request := range batch {
			refusals[i] = judge(record, request.use, time.Now())
			if refusals[i] == nil && !slices.Contains(record.Status.RecentKeys, request.use.Key) {
				record.Status.Used++
				record.Status.RecentKeys = append(record.Status.RecentKeys, request.use.Key)
			}
		}
		if record.Status.Used == before {
			if live {
				return refusals, nil
			}
			continue
		}
		record.Status.RecentKeys = record.Status.RecentKeys[max(0, len(record.Status.RecentKeys)-recentKeys):]
		if err := l.cluster.Status().Update(ctx, record); !apierrors.IsConflict(err) {
			return refusals, err
		}
	}
}
