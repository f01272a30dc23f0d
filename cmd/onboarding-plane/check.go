package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane"
	"mesh.internal/onboarding/plane/checkup"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/terminal"
)

func newCheckCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [-- FLAGS OF SERVE]",
		Short: "Look for what would keep hosts from joining, or from working as pods do",
		Long: "Look for what would keep hosts from joining, or from working as pods do. It changes nothing, and exits with 1 if a check fails.\n" +
			"It reads the plane's settings from its Deployment. Where there is none yet, give them after --.",
		Example: "  onboarding-plane check\n  onboarding-plane check -- --advertise plane.example.com:15443 --namespaces shop",
	}
	format := outputFlags(cmd)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return exitError{code: 2, err: fmt.Errorf("%w; the plane's own flags go after --, as in `onboarding-plane check --help`", err)}
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cluster, err := flags.client()
		if err != nil {
			return err
		}
		scratch, err := os.MkdirTemp("", "onboarding-plane")
		if err != nil {
			return err
		}
		defer os.RemoveAll(scratch) //nolint:errcheck // It holds only a public certificate.
		options, err := planeOptions(cmd.Context(), cluster, flags, args, scratch)
		if err != nil {
			return err
		}
		results := checkup.Run(cmd.Context(), cluster, options)
		if format.isData() {
			err = printData(format, cmd.OutOrStdout(), results)
		} else {
			printResults(cmd.OutOrStdout(), results)
		}
		if err == nil && slices.ContainsFunc(results, func(r checkup.Result) bool { return r.State == checkup.Failed }) {
			return exitError{code: 1}
		}
		return err
	}
	return cmd
}

// planeOptions reads the flags of `serve` that are given, or else those of the plane's Deployment.
func planeOptions(ctx context.Context, cluster client.Client, flags *clusterFlags, args []string, scratch string) (plane.Options, error) {
	installed := len(args) == 0
	if installed {
		var deployment appsv1.Deployment
		name := client.ObjectKey{Namespace: flags.planeNamespace, Name: "onboarding-plane"}
		if found, err := kube.Find(ctx, cluster, name, &deployment); err != nil {
			return plane.Options{}, fmt.Errorf("cannot read the plane's settings: %w", err)
		} else if !found {
			return plane.Options{}, exitError{code: 2, err: fmt.Errorf("there is no Deployment %s; correct --plane-namespace, or give the plane's flags, "+
				"as in `onboarding-plane check -- --advertise plane.example.com:15443 --namespaces shop`", name)}
		}
		args = deployment.Spec.Template.Spec.Containers[0].Args
	}
	var serve serveFlags
	parser := new(cobra.Command)
	serve.addTo(parser)
	// The plane may be of another version than this command, and its own flags choose no cluster here.
	parser.Flags().ParseErrorsAllowlist.UnknownFlags = installed
	if err := parser.Flags().Parse(args); err != nil {
		return plane.Options{}, exitError{code: 2,
			err: fmt.Errorf("%w; only the flags of `onboarding-plane serve` go after --, and --json and --kubeconfig before it", err)}
	}
	if stray := parser.Flags().Args(); !installed && len(stray) > 0 {
		return plane.Options{}, exitError{code: 2,
			err: fmt.Errorf("%q is not a flag; separate the items of a list with commas, as in --namespaces shop,bank", stray[0])}
	}
	if installed {
		// These files are in the plane's pod.
		serve.identityFile = ""
		if serve.Sidecars.RootsFile != "" {
			serve.Sidecars.RootsFile = copyRegistryCA(ctx, cluster, flags.planeNamespace, scratch)
		}
	}
	if err := serve.complete(parser, flags); err != nil {
		return plane.Options{}, exitError{code: 2, err: err}
	}
	return serve.Options, nil
}

// copyRegistryCA returns a file with the chart's sidecarImage.caBundle. Without one, the sidecar's check says what it met.
func copyRegistryCA(ctx context.Context, cluster client.Client, namespace, dir string) string {
	const name = "registry-ca.pem"
	var settings corev1.ConfigMap
	err := cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "onboarding-plane-settings"}, &settings)
	if path := filepath.Join(dir, name); settings.Data[name] != "" && errors.Join(err, os.WriteFile(path, []byte(settings.Data[name]), 0o600)) == nil {
		return path
	}
	return ""
}

func printResults(out io.Writer, results []checkup.Result) {
	marks, count := map[checkup.State]string{checkup.OK: "ok", checkup.Warning: "warn", checkup.Failed: "FAIL"}, map[checkup.State]int{}
	for i, result := range results {
		if i == 0 || results[i-1].Topic != result.Topic {
			fmt.Fprintln(out, result.Topic)
		}
		subject := result.Subject
		if subject != "" {
			subject += ": "
		}
		terminal.NewScreen(out).Line(fmt.Sprintf("  %-4s  ", marks[result.State]), subject+result.Message)
		count[result.State]++
	}
	fmt.Fprintf(out, "\nFailures: %d. Warnings: %d.\n", count[checkup.Failed], count[checkup.Warning])
}
