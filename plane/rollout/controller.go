package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
	"mesh.internal/onboarding/plane/metrics"
	"mesh.internal/onboarding/plane/replica"
)

// debounce gathers the changes of many hosts into one pass over their namespace.
// A pass reads every host, so each adds to the pause, and a large fleet costs no more a second.
const debounce, debouncePerHost = 500 * time.Millisecond, time.Millisecond

// Controller hands out turns and keeps the status of rollouts. All that it
// knows is in the cluster, so a new leader carries on where the last stopped.
type Controller struct {
	Cluster kube.Cluster
	// Namespace is the plane's own, and Serves says whether it is to serve another.
	Namespace string
	Serves    func(namespace string) bool
	Source    *boot.Source
	Replica   *replica.Replica
	Events    events.EventRecorder
	Metrics   *metrics.Metrics
	Log       *slog.Logger

	// hosts is how many the last pass read.
	hosts atomic.Int64
}

// Setup adds the controller to a manager. It reconciles a namespace at a time.
func (c *Controller) Setup(mgr manager.Manager) error {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	soon := func(object client.Object, q queue) {
		q.AddAfter(namespaceOf(object), max(debounce, time.Duration(c.hosts.Load())*debouncePerHost))
	}
	changed := handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { soon(e.Object, q) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) { soon(e.ObjectNew, q) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { soon(e.Object, q) },
	}
	return builder.ControllerManagedBy(mgr).Named("rollout").
		Watches(&onboarding.SidecarRollout{}, changed).
		Watches(&onboarding.AgentRollout{}, changed).
		Watches(&networkingv1.WorkloadGroup{}, changed).
		Watches(&registration.WorkloadAutoRegistration{}, changed).
		Watches(&onboarding.GroupState{}, changed).
		WatchesRawSource(c.Replica.Elections(c.namespaces)).
		Complete(c)
}

func namespaceOf(object client.Object) reconcile.Request {
	if state, ok := object.(*onboarding.GroupState); ok {
		return reconcile.Request{NamespacedName: client.ObjectKey{Name: state.Spec.Namespace}}
	}
	return reconcile.Request{NamespacedName: client.ObjectKey{Name: object.GetNamespace()}}
}

func (c *Controller) namespaces(ctx context.Context) (requests []reconcile.Request) {
	var groups networkingv1.WorkloadGroupList
	// The cache fails only while the plane stops.
	_ = c.Cluster.List(ctx, &groups, client.UnsafeDisableDeepCopy)
	for _, group := range groups.Items {
		requests = append(requests, namespaceOf(group))
	}
	return requests
}

// Reconcile takes one step in each group of a namespace.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if !c.Serves(request.Name) {
		return reconcile.Result{}, nil
	}
	if !c.Replica.Leading() {
		c.Metrics.Rollouts.Replace("", nil)
		return reconcile.Result{}, nil
	}
	var groups networkingv1.WorkloadGroupList
	var sidecarList onboarding.SidecarRolloutList
	var agentList onboarding.AgentRolloutList
	var records registration.WorkloadAutoRegistrationList
	in := client.InNamespace(request.Name)
	if err := errors.Join(c.Cluster.List(ctx, &groups, in), c.Cluster.List(ctx, &sidecarList, in), c.Cluster.List(ctx, &agentList, in),
		c.Cluster.List(ctx, &records, in, client.UnsafeDisableDeepCopy)); err != nil {
		return reconcile.Result{}, err
	}
	c.hosts.Store(int64(len(records.Items)))
	members := map[string][]*registration.WorkloadAutoRegistration{}
	for i := range records.Items {
		label := records.Items[i].Labels[kube.GroupLabel]
		members[label] = append(members[label], &records.Items[i])
	}
	var errs []error
	sidecars, agents := onboarding.Rollouts(sidecarList.Items), onboarding.Rollouts(agentList.Items)
	statuses, agentStatuses := map[string]onboarding.GroupRollout{}, map[string]onboarding.GroupRollout{}
	stuck := metrics.Counts{}
	note := func(group string, isStuck bool) {
		series := metrics.Series{Group: client.ObjectKey{Namespace: request.Name, Name: group}}
		stuck[series] = max(stuck[series], map[bool]int{true: 1}[isStuck])
	}
	for _, group := range groups.Items {
		out, err := c.advance(ctx, group, governing(sidecars, group.Name), governing(agents, group.Name), members[naming.LabelValue(group.Name)])
		statuses[group.Name], agentStatuses[group.Name], errs = out.Status, out.AgentStatus, append(errs, err)
		note(group.Name, out.Stuck)
	}
	errs = slices.Concat(errs, c.storeStatuses(ctx, sidecars, statuses), c.storeStatuses(ctx, agents, agentStatuses))
	for _, rollout := range slices.Concat(sidecars, agents) {
		// A rollout is also blocked by a group that does not exist, or that another rollout has.
		for _, group := range rollout.Progress().Groups {
			note(group.Name, group.Phase == onboarding.RolloutBlocked)
		}
	}
	c.Metrics.Rollouts.Replace(request.Name, stuck)
	errs = append(errs, c.deleteStates(ctx, request.Name, statuses))
	// A conflict comes with the event that leads to the next pass.
	errs = slices.DeleteFunc(errs, func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) })
	return reconcile.Result{}, errors.Join(errs...)
}

// storeStatuses updates the rollouts of one kind.
func (c *Controller) storeStatuses(ctx context.Context, rollouts []onboarding.Rollout, groups map[string]onboarding.GroupRollout) (errs []error) {
	for _, rollout := range rollouts {
		if status := summarise(rollout, rollouts, groups); !equality.Semantic.DeepEqual(&status, rollout.Progress()) {
			*rollout.Progress() = status
			errs = append(errs, c.Cluster.Status().Update(ctx, rollout))
		}
	}
	return errs
}

// advance takes a step in a group. Either of its rollouts may be nil.
func (c *Controller) advance(ctx context.Context, group *networkingv1.WorkloadGroup, sidecars, agents onboarding.Rollout,
	records []*registration.WorkloadAutoRegistration,
) (Outcome, error) {
	in := Group{
		Now: time.Now().Truncate(time.Second), UID: string(group.UID), Hosts: records, Status: groupStatus(sidecars, group.Name),
		AgentPlan: newAgentPlan(agents, group.Name), AgentStatus: groupStatus(agents, group.Name),
	}
	var image boot.Image
	if template, invalid := c.Source.Template(ctx, group); invalid != nil {
		in.Invalid = invalid.Error()
	} else {
		in.Template, image = template, template.MeshImage
	}
	state, err := ReadState(ctx, c.Cluster, c.Namespace, client.ObjectKeyFromObject(group))
	if err != nil {
		return Outcome{Status: in.Status, AgentStatus: in.AgentStatus}, err
	}
	rollout, _ := sidecars.(*onboarding.SidecarRollout)
	in.Plan, in.State = NewPlan(rollout, group, image), state.Spec
	out, err := Advance(in, func() ([]*registration.WorkloadAutoRegistration, error) { return c.liveHosts(ctx, group) })
	if err == nil && !equality.Semantic.DeepEqual(out.State, state.Spec) {
		state.Spec = out.State
		err = c.storeState(ctx, state)
	}
	if err != nil {
		return Outcome{Status: in.Status, AgentStatus: in.AgentStatus, Stuck: out.Stuck ||
			in.State.Halt.Message != "" || in.State.Agents.Halt.Message != ""}, err
	}
	for _, turn := range out.State.Turns {
		if before := in.State.TurnOf(turn.Host); before.Kind != turn.Kind || before.Change != turn.Change {
			c.Log.Info("gave a host its turn", "group", client.ObjectKeyFromObject(group), "host", turn.Host, "kind", turn.Kind, "change", turn.Change)
		}
	}
	for _, turn := range out.State.Agents.Turns {
		if in.State.Agents.TurnOf(turn.Host).Change != turn.Change {
			c.Log.Info("gave a host its turn to update its agent", "group", client.ObjectKeyFromObject(group), "host", turn.Host, "change", turn.Change)
		}
	}
	for _, event := range out.Events {
		event.Record(c.Events, group)
	}
	return out, nil
}

// Advance is Step on cached registrations, and again on live ones before a turn or a halt changes. A stale cache could hide a host that is out.
func Advance(group Group, live func() ([]*registration.WorkloadAutoRegistration, error)) (out Outcome, err error) {
	out = Step(group)
	was, is := group.State, out.State
	if slices.Equal(is.Turns, was.Turns) && is.Halt == was.Halt && slices.Equal(is.Agents.Turns, was.Agents.Turns) && is.Agents.Halt == was.Agents.Halt {
		return out, nil
	}
	if group.Hosts, err = live(); err != nil {
		return Outcome{}, err
	}
	return Step(group), nil
}

func (c *Controller) liveHosts(ctx context.Context, group *networkingv1.WorkloadGroup) (hosts []*registration.WorkloadAutoRegistration, err error) {
	var records registration.WorkloadAutoRegistrationList
	err = c.Cluster.Live.List(ctx, &records, client.InNamespace(group.Namespace), client.MatchingLabels{kube.GroupLabel: naming.LabelValue(group.Name)})
	for i := range records.Items {
		hosts = append(hosts, &records.Items[i])
	}
	return hosts, err
}

// summarise returns a rollout's status, given that of each group of its namespace.
func summarise(rollout onboarding.Rollout, all []onboarding.Rollout, groups map[string]onboarding.GroupRollout) onboarding.RolloutStatus {
	severity := []onboarding.RolloutPhase{"", onboarding.RolloutComplete, onboarding.RolloutProgressing,
		onboarding.RolloutPaused, onboarding.RolloutBlocked, onboarding.RolloutHalted}
	summary := onboarding.RolloutStatus{ObservedGeneration: rollout.GetGeneration()}
	for _, name := range rollout.Settings().Groups {
		group, exists := groups[name]
		problem := ""
		if winner := governing(all, name); winner.GetName() != rollout.GetName() {
			problem = fmt.Sprintf("the older rollout %s also names the group, and wins; delete one of them", winner.GetName())
		} else if !exists {
			problem = "there is no such WorkloadGroup"
		}
		if problem != "" {
			group = onboarding.GroupRollout{Name: name, RolloutProgress: onboarding.RolloutProgress{Phase: onboarding.RolloutBlocked, Message: problem}}
		}
		summary.Groups = append(summary.Groups, group)
		summary.Hosts += group.Hosts
		summary.Updated += group.Updated
		summary.Skipped += group.Skipped
		summary.Draining += group.Draining
		summary.DrainingConnections += group.DrainingConnections
		if slices.Index(severity, group.Phase) > slices.Index(severity, summary.Phase) {
			summary.Phase, summary.Message = group.Phase, name+": "+cmp.Or(group.Message, string(group.Phase))
		}
	}
	return summary
}
