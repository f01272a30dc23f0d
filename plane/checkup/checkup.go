// Package checkup looks at a cluster as the plane would, and says what will keep hosts from joining or from
// working as pods do. It runs on an operator's machine and changes nothing.
package checkup

import (
	"context"
	"fmt"
	"slices"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
)

// Topic is what a result is about.
type Topic string

// The topics, in the order in which they are checked.
const (
	TopicIstio    Topic = "istio"
	TopicRoots    Topic = "roots"
	TopicSidecar  Topic = "sidecar"
	TopicEviction Topic = "eviction"
	TopicAddress  Topic = "address"
	TopicRBAC     Topic = "rbac"
	TopicGroups   Topic = "groups"
	TopicHosts    Topic = "hosts"
)

// State is how a check went.
type State string

// With Warning a host can join, and with Failed some host cannot.
const (
	OK      State = "ok"
	Warning State = "warning"
	Failed  State = "failed"
)

// Result is the outcome of one check.
type Result struct {
	Topic Topic `json:"topic"`
	// Subject is the revision, namespace, group, host or address that was checked.
	Subject string `json:"subject"`
	State   State  `json:"state"`
	Message string `json:"message"`
}

type checker struct {
	plane.Options
	cluster client.Client
	source  *boot.Source
	groups  []*networkingv1.WorkloadGroup
	results []Result
}

// Run checks a cluster for a plane with some options, which need not be installed yet.
func Run(ctx context.Context, cluster client.Client, options plane.Options) []Result {
	c := &checker{Options: options, cluster: cluster}
	c.source = boot.NewSource(boot.Cluster{Reader: cluster, Live: cluster, Runs: c.runs}, options.IstioNamespace, options.Boot)
	c.listGroups(ctx)
	for _, revision := range c.revisions(ctx) {
		c.checkRevision(ctx, revision)
	}
	c.checkAddress(ctx)
	c.checkRBAC(ctx)
	c.checkGroups(ctx)
	c.checkHosts(ctx)
	order := []Topic{TopicIstio, TopicRoots, TopicSidecar, TopicEviction, TopicAddress, TopicRBAC, TopicGroups, TopicHosts}
	slices.SortStableFunc(c.results, func(a, b Result) int { return slices.Index(order, a.Topic) - slices.Index(order, b.Topic) })
	return c.results
}

func (c *checker) add(topic Topic, subject string, state State, format string, args ...any) {
	if result := (Result{topic, subject, state, fmt.Sprintf(format, args...)}); !slices.Contains(c.results, result) {
		c.results = append(c.results, result)
	}
}

func (c *checker) runs(ctx context.Context, group *networkingv1.WorkloadGroup, revision string) (bool, error) {
	var records registration.WorkloadAutoRegistrationList
	err := c.cluster.List(ctx, &records, client.InNamespace(group.Namespace), client.MatchingLabels{kube.GroupLabel: naming.LabelValue(group.Name)})
	if meta.IsNoMatchError(err) {
		// No plane has been installed yet.
		return false, nil
	}
	return slices.ContainsFunc(records.Items, func(record registration.WorkloadAutoRegistration) bool {
		return record.Status.Sidecar.ProvenRevision == revision
	}), err
}
