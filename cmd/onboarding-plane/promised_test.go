package main

import (
	"flag"
	"reflect"
	"testing"

	"mesh.internal/onboarding/api/diagnosis"
	"mesh.internal/onboarding/lab/promised"
	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/checkup"
	"mesh.internal/onboarding/plane/externalworkload"
	"mesh.internal/onboarding/plane/fleet"
)

var update = flag.Bool("update", false, promised.UpdateUsage)

func TestPromisedCommandsAndFlags(t *testing.T) {
	list := promised.List{File: "plane-flags.txt", Promise: "the plane's commands and flags keep working"}
	list.Check(t, promised.CommandLines(newRootCommand(false)), *update)
}

func TestPromisedJSONFields(t *testing.T) {
	outputs := promised.Outputs{
		"onboarding-plane check":          {reflect.TypeFor[[]checkup.Result]()},
		"onboarding-plane describe":       {reflect.TypeFor[fleet.Description]()},
		"onboarding-plane doctor":         {reflect.TypeFor[diagnosis.Report]()},
		"onboarding-plane get hosts":      {reflect.TypeFor[[]fleet.Host]()},
		"onboarding-plane get rollouts":   {reflect.TypeFor[[]listedRollout]()},
		"onboarding-plane get tokens":     {reflect.TypeFor[[]listedToken]()},
		"onboarding-plane hosts":          {reflect.TypeFor[[]fleet.Host]()},
		"onboarding-plane policy check":   {reflect.TypeFor[admit.Decision]()},
		"onboarding-plane proof inspect":  {reflect.TypeFor[proofVerdict[attest.AWSDocument]](), reflect.TypeFor[proofVerdict[attest.AzureDocument]]()},
		"onboarding-plane report":         {reflect.TypeFor[externalworkload.Report]()},
		"onboarding-plane rollout status": {reflect.TypeFor[[]listedRollout]()},
		"onboarding-plane token create":   {reflect.TypeFor[createdToken]()},
		"onboarding-plane token list":     {reflect.TypeFor[[]listedToken]()},
	}
	list := promised.List{File: "plane-json.txt", Promise: "the fields of the plane's --json keep working"}
	list.Check(t, outputs.Lines(t, newRootCommand(false)), *update)
}
