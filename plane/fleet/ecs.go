package fleet

import (
	"fmt"

	"mesh.internal/onboarding/plane/crd/registration"
)

// Task is what an operator needs to find an ECS task in AWS.
type Task struct {
	ID      string `json:"id"`
	Cluster string `json:"cluster"`
	Role    string `json:"role"`
	Account string `json:"account"`
	Region  string `json:"region"`
}

func taskOf(id registration.Identity) *Task {
	task := id.Task()
	if task == nil {
		return nil
	}
	return &Task{ID: task.TaskID, Cluster: task.Cluster, Role: task.IAMRole.Name, Account: id.AWS.Account, Region: id.AWS.Region}
}

// String is empty for no task.
func (t *Task) String() string {
	if t == nil {
		return ""
	}
	return fmt.Sprintf("%s in cluster %s, with role %s, in account %s and %s", t.ID, t.Cluster, t.Role, t.Account, t.Region)
}
