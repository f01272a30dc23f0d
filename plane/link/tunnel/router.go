// Package tunnel decides which istiod a host's tunnel may reach, and for how long.
package tunnel

import (
	"bytes"
	"cmp"
	"context"
	"net"
	"sync"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
)

const dialTimeout = 5 * time.Second

// Router opens tunnels. It reads only the cache, so tunnels outlast the API server.
type Router struct {
	cache     client.Reader
	source    *boot.Source
	upstreams map[string]string

	mu sync.Mutex
	// open holds the tunnels by the name of their enrollment.
	open map[string]map[*watch]struct{}
}

type watch struct {
	granted onboarding.EnrollmentSpec
	end     func(*onboardingv1.Refusal)
}

// NewRouter returns a router that dials each revision's Service, unless upstreams gives another address.
func NewRouter(ctx context.Context, informers cache.Cache, source *boot.Source, upstreams map[string]string) (*Router, error) {
	r := &Router{cache: informers, source: source, upstreams: upstreams, open: map[string]map[*watch]struct{}{}}
	informer, err := informers.GetInformer(ctx, &onboarding.Enrollment{})
	if err != nil {
		return nil, err
	}
	changed := func(object any) {
		if name, err := toolscache.DeletionHandlingObjectToName(object); err == nil {
			r.review(ctx, client.ObjectKey{Namespace: name.Namespace, Name: name.Name})
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, object any) { changed(object) }, DeleteFunc: changed})
	return r, err
}

// Dial connects to the istiod or the CA of a revision, if that is the group's or the one the host has yet to move from.
func (r *Router) Dial(ctx context.Context, enrollment *onboarding.Enrollment, request *onboardingv1.TunnelRequest) (net.Conn, error) {
	revision := cmp.Or(request.GetRevision(), request.GetCaOfRevision())
	spec := enrollment.Spec
	var record registration.WorkloadAutoRegistration
	if _, err := kube.Find(ctx, r.cache, enroll.HostKey(enrollment), &record, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	if revision == "" || revision != record.Status.Sidecar.ProvenRevision {
		group, name := new(networkingv1.WorkloadGroup), client.ObjectKey{Namespace: spec.Namespace, Name: spec.Group}
		if found, err := kube.Find(ctx, r.cache, name, group); err != nil || !found {
			return nil, cmp.Or(err, error(enroll.GroupMissing(name)))
		}
		own, err := r.source.Revision(ctx, group)
		if err != nil {
			return nil, err
		}
		if revision != own && (revision == "" || revision != spec.Proven.In(group).Revision) {
			return nil, onboardingv1.Refuse(onboardingv1.Refusal_REASON_NOT_ADMITTED, "none is needed; the sidecar is about to be replaced",
				"the tunnel reaches only the istiod of revision %q", own)
		}
	}
	address := cmp.Or(r.upstreams[revision], boot.Revised("istiod", revision)+"."+r.source.IstioNamespace()+".svc:15012")
	server, fix := "istiod", "check that istiod runs, or give the plane its address with --istiod-upstream"
	if request.GetCaOfRevision() != "" {
		ca, err := r.source.CAAddress(ctx, revision)
		if err != nil {
			return nil, err
		}
		if ca == "" {
			return nil, onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE,
				"have the sidecar replaced, as the host's warning says", "revision %q no longer has a global.caAddress", revision)
		}
		address, server, fix = ca, "the CA", "check that the CA of global.caAddress runs, and that no NetworkPolicy keeps the plane from it"
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE, fix, "the plane cannot reach %s: %v", server, err)
	}
	return conn, nil
}

// Watch calls end if an enrollment stops allowing a tunnel, until stop is called.
func (r *Router) Watch(enrollment *onboarding.Enrollment, end func(*onboardingv1.Refusal)) (stop func()) {
	w := &watch{granted: enrollment.Spec, end: end}
	name := enrollment.Name
	r.mu.Lock()
	if r.open[name] == nil {
		r.open[name] = map[*watch]struct{}{}
	}
	r.open[name][w] = struct{}{}
	r.mu.Unlock()
	// It may have changed since it was read.
	r.review(context.Background(), client.ObjectKeyFromObject(enrollment))
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.open[name], w)
		if len(r.open[name]) == 0 {
			delete(r.open, name)
		}
	}
}

func (r *Router) review(ctx context.Context, name client.ObjectKey) {
	var now onboarding.Enrollment
	if _, err := kube.Find(ctx, r.cache, name, &now, client.UnsafeDisableDeepCopy); err != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for w := range r.open[name.Name] {
		if refusal := enroll.Barred(&now); refusal != nil {
			w.end(refusal)
		} else if !bytes.Equal(now.Spec.PublicKey, w.granted.PublicKey) || now.Spec.Namespace != w.granted.Namespace || now.Spec.Group != w.granted.Group {
			w.end(enroll.NotEnrolled())
		}
	}
}
