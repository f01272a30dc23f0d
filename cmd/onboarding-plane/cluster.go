package main

import (
	"fmt"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/plane/kube"
)

// clusterFlags say which cluster, and which plane in it, a command is for.
type clusterFlags struct {
	kubeconfig, context string
	planeNamespace      string
}

func (c *clusterFlags) addTo(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig `file`; by default that of kubectl, or the pod's own account")
	flags.StringVar(&c.context, "context", "", "kubeconfig context")
	flags.StringVar(&c.planeNamespace, "plane-namespace", "onboarding-system", "`namespace` in which the plane runs")
}

func (c *clusterFlags) config() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: c.context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("there is no kubeconfig; set %s or pass --kubeconfig", clientcmd.RecommendedConfigPathEnvVar)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the kubeconfig: %w", err)
	}
	// The plane bounds its own concurrency, and the API server has flow control.
	config.QPS, config.UserAgent = -1, "onboarding-plane/"+version
	return config, nil
}

func (c *clusterFlags) client() (client.WithWatch, error) {
	ctrllog.SetLogger(logr.Discard())
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	return kube.NewClient(config)
}

func (c *clusterFlags) fleet() (fleet.Fleet, error) {
	cluster, err := c.client()
	return fleet.Fleet{Cluster: cluster, Namespace: c.planeNamespace}, err
}

// parseName reads NAMESPACE/NAME. what stands for NAME in the error.
func parseName(text, what string) (types.NamespacedName, error) {
	namespace, name, _ := strings.Cut(text, "/")
	if namespace == "" || name == "" || strings.Contains(name, "/") {
		return types.NamespacedName{}, exitError{code: 2, err: fmt.Errorf("%q is not NAMESPACE/%s", text, what)}
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

// oneArgument is cobra.ExactArgs(1), with an error that shows what is wanted.
func oneArgument(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return exitError{code: 2, err: fmt.Errorf("want one argument, as in `%s`", cmd.UseLine())}
	}
	return nil
}
