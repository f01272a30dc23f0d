package attest_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/plane/attest"
)

// taskProofFor gathers a proof as the agent does.
func (w *world) taskProofFor(task *cloudmock.RunningTask, digest onboardingv1.Digest) *onboardingv1.Evidence {
	w.t.Helper()
	defer task.Close()
	variables := task.Environment("http://metadata.test")
	source, err := identity.New(identity.Config{Kind: identity.KindECS, Getenv: func(name string) string { return variables[name] }, Dial: task.Dial})
	if err != nil {
		w.t.Fatal(err)
	}
	evidence, err := source.Evidence(w.t.Context(), planeName, digest, 0)
	if err != nil {
		w.t.Fatal(err)
	}
	return evidence
}

func (w *world) taskProof(task cloudmock.Task) *onboardingv1.Evidence {
	w.t.Helper()
	return w.taskProofFor(w.RunTask(task), digest())
}

func TestTaskIsAttested(t *testing.T) {
	for name, task := range map[string]cloudmock.Task{
		"Fargate": {}, "EC2": {OnEC2: true}, "an old ARN": {OldARN: true}, "an overridden role": {RoleOverride: "night-shift"},
		"another account": {Account: cloudmock.RoleAccount, Region: "eu-west-1"}, "China": {Account: cloudmock.SovereignAccount, Region: "cn-north-1"},
	} {
		inWorld(t, name, func(t *testing.T, w *world) {
			task.PrivateIP, task.IPv6 = "10.1.2.3", "2001:dB8::1"
			running := w.RunTask(task)
			host, task := w.accepts(w.taskProofFor(running, digest())), running.Task()
			id := host.Identity.AWS
			got := fmt.Sprintln(id.Account, id.Zone, id.ECS.Cluster, id.ECS.TaskID, id.ECS.IAMRole.Name, host.Cloud.Locality, host.Cloud.Addresses)
			if want := fmt.Sprintln(task.Account, task.Zone, "batch", task.ID, cmp.Or(task.RoleOverride, task.Role), task.Region+"/"+task.Zone, "[{10.1.2.3 VPC} {2001:db8::1 VPC}]"); got != want {
				t.Errorf("got %swant %s", got, want)
			}
		})
	}
}

func TestTaskThatClaimsAnothersIdentityIsRefused(t *testing.T) {
	inWorld(t, "each claim", func(t *testing.T, w *world) {
		victim := w.RunTask(cloudmock.Task{Cluster: "payments", Role: "payments"})
		id := victim.Task().ID
		// What is remembered of the true task must not vouch for the others, nor their refusals count against it.
		w.accepts(w.taskProofFor(victim, digest()))
		claiming := func(task cloudmock.Task, change func(*onboardingv1.ECSEvidence)) *onboardingv1.Evidence {
			proof := w.taskProof(task)
			change(proof.GetEcs())
			return proof
		}
		w.refuses(claiming(cloudmock.Task{Cluster: "payments", Role: "payments"}, func(e *onboardingv1.ECSEvidence) { e.TaskId = id }), forged, "not signed by task "+id)
		w.refuses(claiming(cloudmock.Task{Account: cloudmock.RoleAccount, ID: id}, func(e *onboardingv1.ECSEvidence) { e.Account = cloudmock.Account }), forged, "not signed by task")
		w.refuses(claiming(cloudmock.Task{}, func(e *onboardingv1.ECSEvidence) { e.Cluster = "payments" }), unavailable, "MISSING in cluster payments")
		w.refuses(claiming(cloudmock.Task{}, func(e *onboardingv1.ECSEvidence) { e.Cluster = "none" }), unavailable, "no cluster none")
		w.refuses(claiming(cloudmock.Task{}, func(e *onboardingv1.ECSEvidence) { e.Region = "eu-west-1" }), replayed, "not signed for")
		// This is no task, but somebody who may assume a role and has named the session.
		w.refuses(w.taskProof(cloudmock.Task{Missing: true, ID: id, Cluster: "payments", Role: "intern"}), forged, "does not have role intern")
		w.accepts(w.taskProofFor(victim, digest()))

		overridden := w.RunTask(cloudmock.Task{RoleOverride: "night-shift"}).Task()
		w.refuses(w.taskProof(cloudmock.Task{Missing: true, ID: overridden.ID}), forged, "does not have role "+overridden.Role)
		instance := w.proof(w.launch(cloudmock.AWS)).GetAws()
		w.refuses(claiming(cloudmock.Task{}, func(e *onboardingv1.ECSEvidence) { e.Caller = instance }), forged, "not signed by task")
		w.refuses(w.taskProof(cloudmock.Task{Stopping: true}), expired, "ECS is stopping")
	})
}

func TestBadTaskProofIsRefusedBeforeECSIsAsked(t *testing.T) {
	inWorld(t, "each proof", func(t *testing.T, w *world) {
		for _, change := range []func(*onboardingv1.ECSEvidence){
			func(e *onboardingv1.ECSEvidence) { e.Region = "s3-us-west-1" },
			func(e *onboardingv1.ECSEvidence) { e.Account = "" },
			func(e *onboardingv1.ECSEvidence) { e.Cluster = "arn:aws:ecs:us-east-1:999999999999:cluster/batch" },
			func(e *onboardingv1.ECSEvidence) { e.Cluster = strings.Repeat("a", 256) },
			func(e *onboardingv1.ECSEvidence) { e.TaskId = "i-0f00ba4c0ffee1234" },
			func(e *onboardingv1.ECSEvidence) { e.Caller = nil },
		} {
			proof := w.taskProof(cloudmock.Task{})
			change(proof.GetEcs())
			w.refuses(proof, malformed, "the proof")
		}
		w.refuses(w.taskProof(cloudmock.Task{Account: "999999999999"}), untrusted, "999999999999")
		w.refuses(w.taskProofFor(w.RunTask(cloudmock.Task{}), digestOf("another connection")), replayed, "not signed for")
		w.with(func(c *attest.Config) { c.AWS.LookUp = new(false) }).refuses(w.taskProof(cloudmock.Task{}), untrusted, "only the ECS API")
		w.with(func(c *attest.Config) { c.AWS.DocumentOnly = true }).refuses(w.taskProofFor(w.RunTask(cloudmock.Task{}), digestOf("another connection")), replayed, "not signed for")
		if calls := w.Calls(cloudmock.ECS); calls > 0 {
			t.Errorf("ECS had %d calls", calls)
		}
	})
}

func TestTroubleWithECSOnlyDelaysATask(t *testing.T) {
	for want, c := range map[string]struct {
		task  cloudmock.Task
		fault cloudmock.Fault
	}{
		"MISSING":               {task: cloudmock.Task{Missing: true}},
		"no address":            {task: cloudmock.Task{Provisioning: true}},
		"ThrottlingException":   {fault: cloudmock.ECSError("ThrottlingException")},
		"AccessDeniedException": {fault: cloudmock.ECSError("AccessDeniedException")},
		"no cluster":            {fault: cloudmock.ECSError("ClusterNotFoundException")},
		"500":                   {fault: cloudmock.Status(http.StatusInternalServerError, "")},
		"exactly one task":      {fault: cloudmock.Status(http.StatusOK, `{"tasks": [], "nextToken": "more"}`)},
		"describes another":     {fault: cloudmock.Status(http.StatusOK, `{"tasks": [{"taskArn": "another"}]}`)},
		"DescribeTaskDefinition": {fault: func(w http.ResponseWriter, r *http.Request) bool {
			return strings.HasSuffix(r.Header.Get("X-Amz-Target"), "Definition") && cloudmock.ECSError("ClientException")(w, r)
		}},
	} {
		inWorld(t, want, func(_ *testing.T, w *world) {
			task := w.RunTask(c.task)
			w.Inject(cloudmock.ECS, c.fault)
			// This outlasts every pause and every cache.
			for range 20 {
				w.refuses(w.taskProofFor(task, digest()), unavailable, want)
				time.Sleep(time.Minute)
			}
			w.refuses(w.taskProofFor(task, digest()), unavailable, want)
			w.Inject(cloudmock.ECS, nil)
			task.Update(func(task *cloudmock.Task) { task.Missing, task.Provisioning = false, false })
			time.Sleep(5 * time.Second)
			w.accepts(w.taskProofFor(task, digest()))
		})
	}
}

func TestManyNewTasksStayWithinECSsQuota(t *testing.T) {
	inWorld(t, "500 at once", func(t *testing.T, w *world) {
		const tasks = 500
		var proofs []*onboardingv1.Evidence
		for range tasks {
			proofs = append(proofs, w.taskProof(cloudmock.Task{}))
		}
		var joins sync.WaitGroup
		for _, proof := range proofs {
			joins.Go(func() {
				_, err := w.join(proof)
				for ; onboardingv1.RefusalOf(err).GetReason() == unavailable; _, err = w.join(proof) {
					time.Sleep(5 * time.Second)
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		joins.Wait()
		if calls, throttled := w.Calls(cloudmock.ECS), w.Throttled(cloudmock.ECS); calls != tasks+1 || throttled > 0 {
			t.Errorf("ECS had %d calls, and throttled %d", calls, throttled)
		}
	})
}

func TestEnrolledTaskDoesNotWaitBehindStrangersForSTS(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		own, strangers := w.taskProof(cloudmock.Task{}), w.taskProof(cloudmock.Task{})
		answer := make(chan struct{})
		w.Inject(cloudmock.STS, func(_ http.ResponseWriter, r *http.Request) bool {
			if strings.Contains(r.Header.Get("Authorization"), strangers.GetEcs().GetCaller().GetSignature()) {
				select {
				case <-answer:
				case <-r.Context().Done():
				}
			}
			return false
		})
		const crowd = 50
		var joins sync.WaitGroup
		for range crowd {
			joins.Go(func() { _, _ = w.Verify(t.Context(), planeName, digest(), strangers) })
		}
		synctest.Wait()
		if calls := w.Calls(cloudmock.STS); calls == 0 || calls >= crowd {
			t.Errorf("the strangers' queue is not full: STS has %d calls", calls)
		}
		start := time.Now()
		if _, err := w.VerifyEnrolled(t.Context(), planeName, digest(), own); err != nil || time.Since(start) > 0 {
			t.Errorf("the task waited for %s, and got %v", time.Since(start), err)
		}
		close(answer)
		joins.Wait()
	})
}
