package metrics

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
)

func TestReplaceKeepsEachSeriesThatStays(t *testing.T) {
	gauge := GroupGauge{GaugeVec: prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "hosts"}, []string{"namespace", "group"})}
	of := func(namespace, name string) Series {
		return Series{Group: types.NamespacedName{Namespace: namespace, Name: name}}
	}
	gauge.Replace("", Counts{of("shop", "web"): 1, of("shop", "gone"): 1, of("bank", "web"): 1})
	before := gauge.WithLabelValues("shop", "web")
	gauge.Replace("shop", Counts{of("shop", "web"): 2})
	if gauge.WithLabelValues("shop", "web") != before {
		t.Error("a series was deleted and made again, so a scrape could miss it")
	}
	if gauge.DeleteLabelValues("shop", "gone") || !gauge.DeleteLabelValues("bank", "web") {
		t.Error("the wrong series were removed")
	}
}
