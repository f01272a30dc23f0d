package main

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/admit/check"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/terminal"
)

// inspection is the flags of `proof inspect`.
type inspection struct {
	at, roots, intermediates, cloud string
	format                          *output
}

// proofVerdict is the output of `proof inspect --json`.
type proofVerdict[T any] struct {
	Valid  bool   `json:"valid"`
	Reason string `json:"reason,omitempty"`
	Claims *T     `json:"claims,omitempty"`
}

func newProofCommand() *cobra.Command {
	var flags inspection
	inspect := &cobra.Command{
		Use:     "inspect aws|azure FILE",
		Short:   "Verify a cloud's signed document, and print its claims",
		Long:    "Verify a cloud's signed document with no network, and print its claims. It exits with 0 if it is valid, 1 if not and 2 for bad input.",
		Example: "  onboarding-plane proof inspect aws rsa2048.txt\n  onboarding-plane proof inspect azure attested.json --intermediates chain.pem",
		RunE: func(cmd *cobra.Command, args []string) error {
			err := flags.inspect(cmd, args)
			if _, judged := errors.AsType[exitError](err); err != nil && !judged {
				return exitError{code: 2, err: err}
			}
			return err
		},
	}
	f := inspect.Flags()
	f.StringVar(&flags.at, "at", "", "RFC 3339 `time` as of which to verify; by default now")
	f.StringVar(&flags.roots, "roots", "", "PEM `file` in place of AWS's built-in certificates, or of the system's roots")
	f.StringVar(&flags.intermediates, "intermediates", "", "PEM `file` of the certificates between Azure's signer and a root")
	f.StringVar(&flags.cloud, "azure-cloud", string(attest.AzurePublic), "`cloud`: public, usgovernment or china")
	flags.format = outputFlags(inspect)
	return newGroupCommand("proof", "Work with cloud proofs", inspect)
}

func (i inspection) inspect(cmd *cobra.Command, args []string) error {
	if len(args) != 2 || args[0] != "aws" && args[0] != "azure" {
		return fmt.Errorf("want a cloud and a file, as in `%s`", cmd.UseLine())
	}
	at := time.Now()
	if i.at != "" {
		var err error
		if at, err = time.Parse(time.RFC3339, i.at); err != nil {
			return fmt.Errorf("--at is %q; write a time such as 2026-07-28T13:24:00Z", i.at)
		}
	}
	document, documentErr := check.Read(args[1], cmd.InOrStdin())
	roots, rootsErr := readCertificates(cmd, i.roots)
	intermediates, intermediatesErr := readCertificates(cmd, i.intermediates)
	if err := errors.Join(documentErr, rootsErr, intermediatesErr, attest.AzureCloud(i.cloud).Validate()); err != nil {
		return err
	}
	if args[0] == "aws" {
		d, err := attest.InspectAWS(string(document.Content), roots)
		return printProof(cmd, i.format, d, err, [][]string{
			{"Account:", d.AccountID}, {"Instance:", d.InstanceID}, {"Region:", d.Region}, {"Zone:", d.AvailabilityZone},
			{"Image:", d.ImageID}, {"Type:", d.InstanceType}, {"Private IP:", d.PrivateIP}, {"Pending:", d.PendingTime.Format(time.RFC3339)},
		})
	}
	// The metadata service wraps the document in JSON.
	reply := struct{ Signature string }{string(document.Content)}
	_ = json.Unmarshal(document.Content, &reply)
	d, err := attest.InspectAzure(reply.Signature, attest.AzureCloud(i.cloud), attest.AzureTrust{Roots: roots, Intermediates: intermediates}, at)
	return printProof(cmd, i.format, d, err, [][]string{
		{"VM:", d.VMID}, {"Subscription:", d.SubscriptionID}, {"Nonce:", d.Nonce}, {"SKU:", d.SKU},
		{"Created:", d.CreatedOn.Format(time.RFC3339)}, {"Expires:", d.ExpiresOn.Format(time.RFC3339)}, {"Signer:", strings.Join(d.Signer, ", ")},
	})
}

func readCertificates(cmd *cobra.Command, path string) ([]*x509.Certificate, error) {
	if path == "" {
		return nil, nil
	}
	file, err := check.Read(path, cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	certificates, err := attest.ParseCertificates(file.Content)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return certificates, nil
}

func printProof[T any](cmd *cobra.Command, format *output, claims T, refusal error, rows [][]string) error {
	switch out := cmd.OutOrStdout(); {
	case refusal != nil && format.isData():
		return exitError{code: 1, err: printData(format, out, proofVerdict[T]{Reason: refusal.Error()})}
	case refusal != nil:
		fmt.Fprintln(out, "refused:", terminal.Escape(refusal.Error()))
		return exitError{code: 1}
	case format.isData():
		return printData(format, out, proofVerdict[T]{Valid: true, Claims: &claims})
	default:
		fmt.Fprintln(out, "valid")
		terminal.NewScreen(out).Table(rows)
		return nil
	}
}
