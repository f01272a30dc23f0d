package identity_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/lab/cloudmock"
)

// inTask is onVM for a task, which the agent must detect for itself.
func inTask(t *testing.T, clouds *cloudmock.Clouds, name string, task cloudmock.Task, test func(*testing.T, *cloudmock.RunningTask, *identity.Source)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			running := clouds.RunTask(task)
			defer running.Close()
			variables := running.Environment("http://" + service)
			test(t, running, newSource(t, identity.Config{Sysfs: t.TempDir(), Getenv: func(name string) string { return variables[name] }, Dial: running.Dial}))
		})
	})
}

func TestTaskDescribesItself(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	for name, task := range map[string]cloudmock.Task{"Fargate": {}, "EC2": {OnEC2: true}, "an old ARN": {OldARN: true}} {
		task.PrivateIP, task.IPv6, task.Region, task.Cluster = "10.1.2.3", "2001:dB8::e958", "eu-west-1", "Night_Batch"
		inTask(t, clouds, name, task, func(t *testing.T, task *cloudmock.RunningTask, source *identity.Source) {
			host, err := source.Describe(t.Context())
			if want := task.Task().ID + " eu-west-1/eu-west-1a VPC=10.1.2.3 VPC=2001:db8::e958"; summary(host) != want || err != nil {
				t.Errorf("got %q, %v; want %q", summary(host), err, want)
			}
			evidence, err := source.Evidence(t.Context(), planeName, digest(), 0)
			if got := evidence.GetEcs(); err != nil || got.GetCluster() != "Night_Batch" || got.GetTaskId() != task.Task().ID || got.GetAccount() != cloudmock.Account {
				t.Errorf("the proof is %v, %v", got, err)
			}
		})
	}
}

func TestTaskOnEC2IsNotTakenForItsInstance(t *testing.T) {
	sysfs := t.TempDir()
	if err := os.MkdirAll(filepath.Join(sysfs, "class/dmi/id"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(sysfs, "class/dmi/id/sys_vendor"), []byte("Amazon EC2\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	for value, want := range map[string]identity.Kind{"": identity.KindAWS, "http://" + service + "/v4/1": identity.KindECS} {
		if got := newSource(t, identity.Config{Sysfs: sysfs, Getenv: func(string) string { return value }}).Kind(); got != want {
			t.Errorf("with %q the host is %s", value, got)
		}
	}
	_, err := identity.New(identity.Config{Getenv: func(string) string { return "v4" }})
	expectError(t, err, "$ECS_CONTAINER_METADATA_URI_V4", "remove it")
}

func TestBadTaskDefinitionNamesItsFix(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	inTask(t, clouds, "no role", cloudmock.Task{NoRole: true}, func(t *testing.T, _ *cloudmock.RunningTask, source *identity.Source) {
		_, err := source.Evidence(t.Context(), planeName, digest(), 0)
		expectError(t, err, "no IAM role", "taskRoleArn")
	})
	for name, task := range map[string]cloudmock.Task{"bridge": {NetworkMode: "bridge"}, "host": {NetworkMode: "host"}, "lists none": {NoAddress: true}} {
		inTask(t, clouds, name, task, func(t *testing.T, _ *cloudmock.RunningTask, source *identity.Source) {
			_, err := source.Describe(t.Context())
			expectError(t, err, name, "awsvpc")
		})
	}
}

func TestBadTaskMetadataIsAnErrorThatHidesTheCredentialsPath(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	for want, fault := range map[string]cloudmock.Fault{
		"429":            cloudmock.Status(http.StatusTooManyRequests, ""),
		"not the JSON":   cloudmock.Status(http.StatusOK, "{"),
		"no credentials": cloudmock.Status(http.StatusOK, "{}"),
		"HTML":           cloudmock.Status(http.StatusOK, "<html>"),
		"longer than":    cloudmock.Status(http.StatusOK, strings.Repeat(" ", 1<<20)),
	} {
		inTask(t, clouds, want, cloudmock.Task{}, func(t *testing.T, task *cloudmock.RunningTask, source *identity.Source) {
			task.Inject(func(w http.ResponseWriter, r *http.Request) bool {
				return strings.HasPrefix(r.URL.Path, "/v2/") && fault(w, r)
			})
			_, err := source.Evidence(t.Context(), planeName, digest(), 0)
			expectError(t, err, want, service)
			if err != nil && strings.Contains(err.Error(), "/v2/") {
				t.Errorf("%q has the path", err)
			}
			task.Inject(fault)
			_, err = source.Describe(t.Context())
			expectError(t, err, "the task", service)
		})
	}
}

func TestTaskHearsOfItsStopWithinASecond(t *testing.T) {
	inTask(t, cloudmock.ForTest(t), "after an outage", cloudmock.Task{}, func(t *testing.T, task *cloudmock.RunningTask, source *identity.Source) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		const stopAfter = 2*time.Minute + time.Millisecond
		began := time.Now()
		task.Inject(cloudmock.Status(http.StatusTooManyRequests, ""))
		time.AfterFunc(time.Minute, func() { task.Inject(nil) })
		time.AfterFunc(stopAfter, func() { task.Update(func(task *cloudmock.Task) { task.Stopping = true }) })
		notice, err := source.AwaitTermination(ctx)
		if late := time.Since(began) - stopAfter; err != nil || late < 0 || late > time.Second {
			t.Errorf("got %q and %v, %s after the stop", notice, err, late)
		}
	})
}
