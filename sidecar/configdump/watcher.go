package configdump

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"mesh.internal/onboarding/sidecar/output"
)

// ExtraStats matches the stats of rejected routes and extensions, which Istio leaves out unless it is asked.
const ExtraStats = `.*([.]rds[.]|extension_config_discovery[.]).*[.]update_(rejected|time)`

const (
	watchedStats = `^(listener_manager[.]lds|cluster_manager[.]cds|.*[.]rds[.].*|extension_config_discovery[.].*)[.]update_(rejected|time)$`
	maxReason    = 1024
	maxStats     = 4 << 20
)

// Watcher follows what one Envoy has accepted and rejected.
type Watcher struct {
	Admin    Admin
	Explicit bool
	// Output returns the end of the sidecar's output, which alone has the reason for most rejections.
	Output func(context.Context) output.Lines

	// Inbound is nil until Envoy has answered. It is replaced when it changes, and never edited.
	Inbound *Inbound
	// Rejected is Envoy's reason for rejecting what istiod last sent, or empty.
	Rejected string

	updates map[string]updates
	reasons map[string]string
	warming bool
}

// updates is what the stats say of one kind of configuration.
type updates struct {
	rejected int64
	// acceptedAt is in Unix milliseconds.
	acceptedAt int64
}

// Look brings the exported fields up to date. It reads the configuration only after istiod has sent some.
func (w *Watcher) Look(ctx context.Context) error {
	now, err := w.Admin.updates(ctx)
	if err != nil || w.Inbound != nil && !w.warming && maps.Equal(now, w.updates) {
		return err
	}
	inbound, warming, err := w.Admin.inbound(ctx, w.Explicit)
	if err == nil {
		err = w.followRejections(ctx, now)
	}
	if err != nil {
		return err
	}
	w.updates, w.warming = now, warming
	if w.Inbound == nil || !reflect.DeepEqual(inbound, *w.Inbound) {
		w.Inbound = &inbound
	}
	return nil
}

// Answers returns an error unless Envoy's main thread, which takes all configuration, answers.
func (a Admin) Answers(ctx context.Context) error {
	_, err := a.version(ctx)
	return err
}

func (a Admin) updates(ctx context.Context) (map[string]updates, error) {
	all := map[string]updates{}
	return all, a.get(ctx, "/stats?usedonly&filter="+url.QueryEscape(watchedStats), func(body io.Reader) error {
		lines := bufio.NewScanner(io.LimitReader(body, maxStats))
		for lines.Scan() {
			stat, text, _ := strings.Cut(lines.Text(), ": ")
			name, field, _ := strings.Cut(stat, ".update_")
			u := all[name]
			if value, _ := strconv.ParseInt(text, 10, 64); field == "rejected" {
				u.rejected = value
			} else {
				u.acceptedAt = value
			}
			all[name] = u
		}
		return lines.Err()
	})
}

func (w *Watcher) followRejections(ctx context.Context, now map[string]updates) error {
	reasons := map[string]string{}
	var lines output.Lines
	for name, u := range now {
		before := w.updates[name]
		if u.rejected == before.rejected {
			if reason, was := w.reasons[name]; was && u.acceptedAt == before.acceptedAt {
				reasons[name] = reason
			}
			continue
		}
		resource := resourceOf(name)
		if resource == "Listener" {
			reason, err := w.Admin.listenerErrors(ctx)
			if err != nil {
				return err
			} else if reason != "" {
				reasons[name] = reason
				continue
			}
		}
		if lines == nil {
			lines = w.Output(ctx)
		}
		// If something was accepted too since the last look, only the log says which came last.
		switch reason, at := lines.Rejection(resource); {
		case u.acceptedAt != before.acceptedAt && !at.After(time.UnixMilli(u.acceptedAt)):
		case reason == "":
			reasons[name] = fmt.Sprintf("a %s, for a reason that is in the sidecar's output", resource)
		default:
			reasons[name] = reason
		}
	}
	all := strings.Join(slices.Compact(slices.Sorted(maps.Values(reasons))), ", and ")
	w.reasons, w.Rejected = reasons, strings.ToValidUTF8(all[:min(len(all), maxReason)], "")
	return nil
}

// resourceOf returns the type that Envoy names in its log, given the prefix of a stat.
func resourceOf(prefix string) string {
	switch {
	case prefix == "listener_manager.lds":
		return "Listener"
	case prefix == "cluster_manager.cds":
		return "Cluster"
	case strings.HasPrefix(prefix, "extension_config_discovery."):
		return "TypedExtensionConfig"
	}
	return "RouteConfiguration"
}

// listenerErrors returns the reason for the first listener that the last update could not add.
func (a Admin) listenerErrors(ctx context.Context) (string, error) {
	type listener struct {
		Name  string `json:"name"`
		Error struct {
			Details string `json:"details"`
		} `json:"error_state"`
	}
	var reasons []string
	err := eachResource(ctx, a, "resource=dynamic_listeners&mask=name,error_state.details", func(l listener) {
		if l.Error.Details != "" {
			reasons = append(reasons, "listener "+l.Name+": "+strings.Join(strings.Fields(l.Error.Details), " "))
		}
	})
	if len(reasons) == 0 {
		return "", err
	}
	if len(reasons) == 1 {
		return reasons[0], err
	}
	return fmt.Sprintf("%s, and %d more listeners", slices.Min(reasons), len(reasons)-1), err
}
