package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
)

// Series names one series of a GroupGauge. State is empty for a gauge that has no such label.
type Series struct {
	Group types.NamespacedName
	State string
}

func (s Series) labels() []string {
	if s.State == "" {
		return []string{s.Group.Namespace, s.Group.Name}
	}
	return []string{s.Group.Namespace, s.Group.Name, s.State}
}

// Counts are the values of a gauge's series.
type Counts map[Series]int

// GroupGauge is a gauge whose series are worked out all at once. A series that stays is never
// missing from a scrape, which would restart the clock of an alert.
type GroupGauge struct {
	*prometheus.GaugeVec

	mu    sync.Mutex
	shown map[Series]bool
}

// Replace makes counts the only series of a namespace, or with "" of all.
func (g *GroupGauge) Replace(namespace string, counts Counts) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.shown == nil {
		g.shown = map[Series]bool{}
	}
	for series, count := range counts {
		g.WithLabelValues(series.labels()...).Set(float64(count))
		g.shown[series] = true
	}
	for series := range g.shown {
		if _, stays := counts[series]; !stays && (namespace == "" || series.Group.Namespace == namespace) {
			g.DeleteLabelValues(series.labels()...)
			delete(g.shown, series)
		}
	}
}
