package checkup

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/kube"
)

// chartName is that of the chart's Deployment, Service and service account.
const chartName = "onboarding-plane"

func (c *checker) checkAddress(ctx context.Context) {
	advertised, err := authority.ReadAdvertisement(ctx, c.cluster, c.Namespace)
	if err != nil {
		c.add(TopicAddress, c.Endpoint, Warning, "not tried: %v", err)
		return
	}
	if advertised.Endpoint != c.Endpoint {
		c.add(TopicAddress, c.Endpoint, Warning, "not tried: the plane that last started advertises %s, which was tried instead", advertised.Endpoint)
	}
	var service corev1.Service
	if found, _ := kube.Find(ctx, c.cluster, client.ObjectKey{Namespace: c.Namespace, Name: chartName}, &service); found &&
		service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(service.Status.LoadBalancer.Ingress) == 0 {
		c.add(TopicAddress, advertised.Endpoint, Warning,
			"Service %s/%s has no load balancer yet; wait for it, or choose another service.type", c.Namespace, chartName)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"h2"}}
	if trusted, err := roots.Parse(advertised.TrustBundle); err == nil {
		config.RootCAs = roots.Pool(trusted)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", advertised.Endpoint)
	if err != nil {
		c.add(TopicAddress, advertised.Endpoint, Warning,
			"this machine cannot reach it; if hosts cannot either, correct advertise.host, its DNS record or the firewall: %v", err)
		return
	}
	defer conn.Close()
	config.ServerName, _, _ = net.SplitHostPort(advertised.Endpoint)
	secure := tls.Client(conn, config)
	switch err := secure.HandshakeContext(ctx); {
	case err != nil:
		c.add(TopicAddress, advertised.Endpoint, Failed,
			"hosts will not trust what answers there; point advertise.host at the plane, or give advertise.trustBundle the gateway's root: %v", err)
	case secure.ConnectionState().NegotiatedProtocol != "h2":
		c.add(TopicAddress, advertised.Endpoint, Failed, "what answers there does not speak HTTP/2; have the gateway pass TLS through, or turn HTTP/2 on")
	default:
		c.add(TopicAddress, advertised.Endpoint, OK, "it answers with a certificate that hosts trust")
	}
}

// checkRBAC asks about one right of each kind that a join needs, where the chart binds it.
func (c *checker) checkRBAC(ctx context.Context) {
	if found, err := kube.Find(ctx, c.cluster, client.ObjectKey{Namespace: c.Namespace, Name: chartName}, new(corev1.ServiceAccount)); err == nil && !found {
		c.add(TopicRBAC, c.Namespace, Warning, "not tried: the plane's service account does not exist yet")
		return
	}
	c.checkRights(ctx, "the cluster", "", "watch namespaces", "watch mutatingwebhookconfigurations.admissionregistration.k8s.io")
	c.checkRights(ctx, c.Namespace, c.Namespace, "update secrets", "update configmaps",
		"update leases.coordination.k8s.io", "create enrollments.onboarding.mesh.internal",
		"update groupstates.onboarding.mesh.internal")
	c.checkRights(ctx, c.IstioNamespace, c.IstioNamespace, "watch configmaps", "watch services", "watch proxyconfigs.networking.istio.io")
	served := c.Namespaces
	if c.AllNamespaces {
		served = []string{""}
	}
	for _, namespace := range served {
		subject := namespace
		if namespace == "" {
			subject = "all namespaces"
		}
		c.checkRights(ctx, subject, namespace, "watch configmaps", "watch services", "create serviceaccounts/token", "create events.events.k8s.io",
			"watch workloadgroups.networking.istio.io", "watch serviceentries.networking.istio.io", "watch proxyconfigs.networking.istio.io",
			"create workloadentries.networking.istio.io", "delete workloadentries.networking.istio.io", "update workloadentries.networking.istio.io/status",
			"create workloadautoregistrations.runtime.onboarding.tetrate.io", "update jointokens.onboarding.mesh.internal/status")
	}
}

// checkRights takes each right as `kubectl auth can-i` would, as VERB RESOURCE[.GROUP][/SUBRESOURCE].
func (c *checker) checkRights(ctx context.Context, subject, namespace string, rights ...string) {
	var denied []string
	for _, right := range rights {
		wanted := &authorizationv1.ResourceAttributes{Namespace: namespace}
		wanted.Verb, wanted.Resource, _ = strings.Cut(right, " ")
		wanted.Resource, wanted.Subresource, _ = strings.Cut(wanted.Resource, "/")
		wanted.Resource, wanted.Group, _ = strings.Cut(wanted.Resource, ".")
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: fmt.Sprintf("system:serviceaccount:%s:%s", c.Namespace, chartName), ResourceAttributes: wanted,
			Groups: []string{"system:serviceaccounts", "system:serviceaccounts:" + c.Namespace, "system:authenticated"},
		}}
		if err := c.cluster.Create(ctx, review); err != nil {
			c.add(TopicRBAC, subject, Warning, "not tried, since it takes the right to create SubjectAccessReviews: %v", err)
			return
		}
		if !review.Status.Allowed {
			denied = append(denied, right)
		}
	}
	if len(denied) > 0 {
		c.add(TopicRBAC, subject, Failed, "the plane may not %s; run `helm upgrade` to make its roles and bindings again", strings.Join(denied, ", "))
	} else {
		c.add(TopicRBAC, subject, OK, "the plane has the rights that a join needs")
	}
}
