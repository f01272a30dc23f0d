// Package discovery tells Prometheus where the hosts' sidecars serve their metrics, in the format of its HTTP service discovery.
package discovery

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/hosts"
	"mesh.internal/onboarding/plane/kube"
)

const (
	// SecretName holds the token that a caller must show. Any pod can reach the port, and the list has every team's hosts.
	SecretName = "onboarding-plane-discovery" //nolint:gosec // A name.
	tokenKey   = "token"

	// usualStatusPort is for an agent that does not say.
	usualStatusPort = 15020
)

// Targets serves the list.
type Targets struct {
	// Cluster reads from the plane's cache, and Namespace is the plane's own.
	Cluster   client.Client
	Namespace string
	// Ranges are the networks whose hosts are listed, since a host's address is only its claim.
	Ranges []netip.Prefix
	Log    *slog.Logger
}

func (t Targets) secret(ctx context.Context) (*corev1.Secret, error) {
	return kube.Get[corev1.Secret](ctx, t.Cluster, client.ObjectKey{Namespace: t.Namespace, Name: SecretName})
}

// KeepToken makes the Secret whenever it is missing, until ctx ends. So deleting it replaces the token.
func (t Targets) KeepToken(ctx context.Context) {
	for failing := false; ; {
		secret, err := t.secret(ctx)
		if secret == nil && err == nil {
			err = client.IgnoreAlreadyExists(t.Cluster.Create(ctx, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: t.Namespace, Name: SecretName}, StringData: map[string]string{tokenKey: rand.Text()},
			}))
		}
		if err != nil && !failing && ctx.Err() == nil {
			t.Log.Warn("cannot make the token for Prometheus", "secret", SecretName, "error", err)
		}
		failing = err != nil
		if !backoff.Sleep(ctx, 5*time.Second) {
			return
		}
	}
}

// ServeHTTP implements http.Handler. ?namespace= may be repeated, and limits the list.
func (t Targets) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	secret, err := t.secret(r.Context())
	if err != nil || secret == nil || len(secret.Data[tokenKey]) == 0 {
		http.Error(w, "the plane has no token in Secret "+SecretName+" yet", http.StatusServiceUnavailable)
		return
	}
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+strings.TrimSpace(string(secret.Data[tokenKey])))) != 1 {
		http.Error(w, "send the token of Secret "+SecretName+" as a bearer token", http.StatusUnauthorized)
		return
	}
	var records registration.WorkloadAutoRegistrationList
	if err := t.Cluster.List(r.Context(), &records, client.HasLabels{kube.GroupLabel}, client.UnsafeDisableDeepCopy); err != nil {
		http.Error(w, "the plane cannot list the hosts now", http.StatusServiceUnavailable)
		return
	}
	groups, namespaces := []targetGroup{}, r.URL.Query()["namespace"]
	for i := range records.Items {
		record := &records.Items[i]
		if address, _ := netip.ParseAddr(record.Status.Address); hosts.MayDial(address, t.Ranges, nil) &&
			(namespaces == nil || slices.Contains(namespaces, record.Namespace)) {
			groups = append(groups, groupOf(record))
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(groups)
}

type targetGroup struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

var notInLabelName = regexp.MustCompile(`^[0-9]|[^A-Za-z0-9_]`)

// groupOf gives a host the labels that Istio's Prometheus gives a pod: its own, its namespace, and its name as "pod".
func groupOf(record *registration.WorkloadAutoRegistration) targetGroup {
	labels, claimed, others := map[string]string{}, record.Spec.Registration.ClaimedLabels(), maps.Clone(record.Labels)
	maps.DeleteFunc(others, func(key, _ string) bool { _, own := claimed[key]; return own })
	// Two keys can give one name. The host's own come first, so that the group's and the plane's replace them.
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(claimed)), slices.Sorted(maps.Keys(others))) {
		// A host chooses some of its labels, and must not steer the scrape or pose as another job.
		name := notInLabelName.ReplaceAllString(key, "_")
		if value, has := record.Labels[key]; has && key != kube.GroupLabel && !strings.HasPrefix(name, "__") && name != "job" && name != "instance" {
			labels[name] = value
		}
	}
	labels["namespace"], labels["pod"], labels["workload_group"] = record.Namespace, record.Name, record.Labels[kube.GroupLabel]
	labels["__metrics_path__"] = "/stats/prometheus"
	port := cmp.Or(record.Status.StatusPort, usualStatusPort)
	return targetGroup{Targets: []string{net.JoinHostPort(record.Status.Address, strconv.Itoa(int(port)))}, Labels: labels}
}
