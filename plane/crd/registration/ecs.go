package registration

import "cmp"

// Task returns the ECS task that an identity is, with one spelling of each field, or nil.
func (id Identity) Task() *ECSTask {
	if id.AWS == nil || id.AWS.ECS == nil {
		return nil
	}
	task := id.AWS.ECS
	return &ECSTask{TaskID: cmp.Or(task.TaskID, task.SnakeTaskID), Cluster: task.Cluster, IAMRole: cmp.Or(task.IAMRole, task.SnakeIAMRole, &IAMRole{})}
}
