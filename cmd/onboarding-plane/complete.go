package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"mesh.internal/onboarding/plane/fleet"
)

// completeTimeout keeps a cluster that does not answer from holding a shell up.
const completeTimeout = 5 * time.Second

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete))
}

func completeWords[T ~string](words ...T) cobra.CompletionFunc {
	var texts []string
	for _, word := range words {
		texts = append(texts, string(word))
	}
	return cobra.FixedCompletions(texts, cobra.ShellCompDirectiveNoFileComp)
}

// lister returns NAMESPACE/NAME of some kind of thing, in a namespace or with "" in all.
type lister func(ctx context.Context, f fleet.Fleet, namespace string) ([]string, error)

// completeNames offers bare names in the chosen namespace, and NAMESPACE/NAME for any other.
func (c *clusterFlags) completeNames(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, given []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completeTimeout)
		defer cancel()
		all, err := c.fleet()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		names, _ := list(ctx, all, fleet.SplitName(typed, c.wideScope()).Namespace)
		home := c.scope() + "/"
		for _, name := range names {
			if bare := strings.TrimPrefix(name, home); strings.HasPrefix(bare, typed) {
				name = bare
			}
			if strings.HasPrefix(name, typed) && !slices.Contains(given, name) {
				offers = append(offers, name)
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

// onlyFirst completes the first argument of a command, and no other.
func onlyFirst(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, given []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(given) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, given, typed)
	}
}

func hostNames(ctx context.Context, f fleet.Fleet, namespace string) (names []string, err error) {
	hosts, err := f.Hosts(ctx, fleet.Filter{Namespace: namespace})
	for _, host := range hosts {
		names = append(names, host.FullName())
	}
	return names, err
}

func groupNames(ctx context.Context, f fleet.Fleet, namespace string) ([]string, error) {
	return f.Groups(ctx, namespace)
}

func tokenNames(ctx context.Context, f fleet.Fleet, namespace string) (names []string, err error) {
	tokens, err := f.Tokens(ctx, namespace)
	for _, token := range tokens {
		names = append(names, token.Namespace+"/"+token.Name)
	}
	return names, err
}

func rolloutNames(ctx context.Context, f fleet.Fleet, namespace string) (names []string, err error) {
	rollouts, err := f.Rollouts(ctx, namespace)
	for _, rollout := range rollouts {
		names = append(names, rollout.GetNamespace()+"/"+rollout.GetName())
	}
	return names, err
}

func (c *clusterFlags) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, _ := c.loader().RawConfig()
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (c *clusterFlags) completeNamespaces(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completeTimeout)
	defer cancel()
	var all corev1.NamespaceList
	cluster, err := c.client()
	if err != nil || cluster.List(ctx, &all) != nil {
		return []string{c.home()}, cobra.ShellCompDirectiveNoFileComp
	}
	var names []string
	for _, namespace := range all.Items {
		names = append(names, namespace.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
