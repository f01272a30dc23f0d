package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/api/spelling"
)

// Selection names hosts, or else says what they have in common.
type Selection struct {
	// Names are HOST or NAMESPACE/HOST. The filter's namespace, if it has one, is that of the first form.
	Names []string
	Filter
	// AbsentFor leaves out the hosts that have had a registration within this time.
	AbsentFor time.Duration
}

// Select returns the hosts of a selection. It changes nothing, so a mistyped name stops a command before it starts.
func (f Fleet) Select(ctx context.Context, s Selection) ([]Host, error) {
	if len(s.Names) == 0 {
		hosts, err := f.Hosts(ctx, s.Filter)
		if err == nil && len(hosts) == 0 && s.Group != "" {
			err = f.CheckGroup(ctx, types.NamespacedName{Namespace: s.Namespace, Name: s.Group})
		}
		return slices.DeleteFunc(hosts, func(h Host) bool {
			since := h.enrollment.Spec.AbsentSince
			return s.AbsentFor > 0 && (since == nil || time.Since(since.Time) < s.AbsentFor)
		}), err
	}
	var selected []Host
	listed := map[string][]Host{}
	for _, text := range s.Names {
		name := SplitName(text, s.Namespace)
		if _, known := listed[name.Namespace]; !known {
			filter := Filter{Namespace: name.Namespace}
			if len(s.Names) == 1 {
				filter.Name = name.Name
			}
			var err error
			if listed[name.Namespace], err = f.Hosts(ctx, filter); err != nil {
				return nil, err
			}
		}
		host, err := f.one(ctx, name, listed[name.Namespace], func(h Host) bool { return h.Name == name.Name })
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(selected, func(h Host) bool { return h.Key() == host.Key() }) {
			selected = append(selected, host)
		}
	}
	return selected, nil
}

// Find returns the host that has a name, or else an ECS task's id, an address or a hostname. The last two are the host's own word, so no action goes by them.
func (f Fleet) Find(ctx context.Context, name types.NamespacedName) (Host, error) {
	hosts, err := f.Hosts(ctx, Filter{Namespace: name.Namespace, Name: name.Name})
	if err == nil && len(hosts) == 0 {
		hosts, err = f.Hosts(ctx, Filter{Namespace: name.Namespace})
	}
	if err != nil {
		return Host{}, err
	}
	return f.one(ctx, name, hosts, func(h Host) bool {
		return h.Name == name.Name || cmp.Or(h.Address, h.LastAddress) == name.Name ||
			strings.EqualFold(h.Hostname, name.Name) || h.Task != nil && h.Task.ID == name.Name
	})
}

// SplitName reads NAMESPACE/NAME, or NAME in a namespace that may be empty.
func SplitName(text, namespace string) types.NamespacedName {
	if first, name, qualified := strings.Cut(text, "/"); qualified {
		return types.NamespacedName{Namespace: first, Name: name}
	}
	return types.NamespacedName{Namespace: namespace, Name: text}
}

func (f Fleet) one(ctx context.Context, name types.NamespacedName, hosts []Host, matches func(Host) bool) (Host, error) {
	var found []Host
	for _, host := range hosts {
		if name.Name != "" && matches(host) {
			found = append(found, host)
		}
	}
	switch len(found) {
	case 0:
		return Host{}, f.missing(ctx, name)
	case 1:
		return found[0], nil
	}
	return Host{}, fmt.Errorf("%d hosts match %q, such as %s and %s; name one as NAMESPACE/HOST",
		len(found), name.Name, found[0].FullName(), found[1].FullName())
}

// missing says why there is no such host, as far as can be found out.
func (f Fleet) missing(ctx context.Context, name types.NamespacedName) error {
	events, _ := f.GroupEvents(ctx, name.Namespace)
	for _, event := range slices.Backward(events) {
		if why, isOfHost := strings.CutPrefix(event.Message, name.Name+": "); isOfHost && event.Reason == JoinRefused {
			return fmt.Errorf("%s is not enrolled, since its join to %s was refused at %s: %s", name.Name, event.Group, event.Time.Format(time.RFC3339), why)
		}
	}
	hosts, _ := f.Hosts(ctx, Filter{})
	var names []string
	for _, host := range hosts {
		if host.Address == name.Name && name.Name != "" {
			return fmt.Errorf("%s is the address of %s; give that name, since an address is only a host's own word", name.Name, host.FullName())
		}
		names = append(names, host.FullName())
	}
	where := "namespace " + name.Namespace
	if name.Namespace == "" {
		where = "any namespace that you may see"
	}
	return fmt.Errorf("no host %.100q is enrolled in %s; %s", name.Name, where, suggest(name, names, "see `onboarding-plane hosts`"))
}

// suggest returns "did you mean …?" with the nearest of some NAMESPACE/NAME, or else other advice.
func suggest(typed types.NamespacedName, names []string, otherwise string) string {
	const maxEdits = 2
	best, fewest := "", 2*maxEdits+1
	for _, text := range names {
		name := SplitName(text, "")
		// The right name in another namespace is a likely slip too.
		edits := spelling.Distance(name.Name, typed.Name)
		if edits > maxEdits {
			continue
		}
		edits += min(maxEdits, spelling.Distance(name.Namespace, cmp.Or(typed.Namespace, name.Namespace)))
		if edits < fewest {
			best, fewest = text, edits
		}
	}
	if best == "" {
		return otherwise
	}
	return "did you mean " + best + "?"
}
