package boot

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/singleflight"
	"google.golang.org/protobuf/types/known/timestamppb"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/kube"
)

// Minter makes mesh tokens. A token names a service account and no host, so
// hosts that need one at about the same time share it.
type Minter struct {
	cluster client.Client
	ttl     time.Duration
	minted  *lru.Cache
	flight  singleflight.Group
}

type mintedToken struct {
	token *onboardingv1.MeshToken
	// The API server may grant less than was asked.
	lifetime time.Duration
}

// MissingAccountError names a service account that does not exist.
type MissingAccountError client.ObjectKey

func (e MissingAccountError) Error() string {
	return fmt.Sprintf("service account %s does not exist; create it, or correct the group's template.serviceAccount", client.ObjectKey(e))
}

// NewMinter returns a minter of tokens that last for ttl.
func NewMinter(cluster client.Client, ttl time.Duration) *Minter {
	return &Minter{cluster: cluster, ttl: ttl, minted: lru.New(cacheSize)}
}

// Renew returns a token for a service account, or nil if one that the host
// holds has half its life left, and the time after which to ask again.
func (m *Minter) Renew(ctx context.Context, key client.ObjectKey, held []*onboardingv1.MeshToken) (*onboardingv1.MeshToken, time.Duration, error) {
	var account corev1.ServiceAccount
	if found, err := kube.Find(ctx, m.cluster, key, &account); err != nil {
		return nil, 0, err
	} else if !found {
		return nil, 0, MissingAccountError(key)
	}
	lifetime := m.ttl
	if last, ok := m.last(&account); ok {
		lifetime = last.lifetime
	}
	for _, token := range held {
		if fresh := timeLeft(token) - lifetime/2; token.GetAccountUid() == string(account.UID) && fresh > 0 {
			return nil, fresh, nil
		}
	}
	result, err, _ := m.flight.Do(string(account.UID), func() (any, error) { return m.mint(ctx, &account) })
	if err != nil {
		return nil, 0, fmt.Errorf("cannot get a token for service account %s: %w", key, err)
	}
	minted, _ := result.(mintedToken)
	return minted.token, timeLeft(minted.token) - minted.lifetime/2, nil
}

func (m *Minter) last(account *corev1.ServiceAccount) (mintedToken, bool) {
	hit, _ := m.minted.Get(account.UID)
	minted, ok := hit.(mintedToken)
	return minted, ok
}

func (m *Minter) mint(ctx context.Context, account *corev1.ServiceAccount) (mintedToken, error) {
	if last, ok := m.last(account); ok && timeLeft(last.token) > last.lifetime*9/10 {
		return last, nil
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences: []string{"istio-ca"}, ExpirationSeconds: new(int64(m.ttl.Seconds())),
	}}
	if err := m.cluster.SubResource("token").Create(ctx, account, request); err != nil {
		return mintedToken{}, err
	}
	token := &onboardingv1.MeshToken{
		Value: request.Status.Token, ExpiresAt: timestamppb.New(request.Status.ExpirationTimestamp.Time),
		AccountUid: string(account.UID), ServiceAccount: account.Name,
	}
	minted := mintedToken{token: token, lifetime: timeLeft(token)}
	m.minted.Add(account.UID, minted)
	return minted, nil
}

func timeLeft(token *onboardingv1.MeshToken) time.Duration {
	return time.Until(token.GetExpiresAt().AsTime())
}
