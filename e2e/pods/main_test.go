package pods

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"

	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/lab/programs"
)

// startShared starts the cluster when a test first asks for it.
var startShared func() (*podcluster.Cluster, error)

func TestMain(m *testing.M) {
	var started *podcluster.Cluster
	startShared = sync.OnceValues(func() (_ *podcluster.Cluster, err error) {
		started, err = podcluster.Start(context.Background())
		return started, err
	})
	code := m.Run()
	if started != nil {
		if err := started.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

func sharedCluster(t *testing.T) *podcluster.Cluster {
	t.Helper()
	c, err := startShared()
	programs.Check(t, err)
	return c
}
