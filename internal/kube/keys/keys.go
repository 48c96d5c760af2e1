// Package keys names the labels, annotations and finalizers that Perch puts on objects.
// They are stored in users' clusters, so they never change.
package keys

const (
	// Policy labels a guarded Deployment, and all that Perch creates for it, with the policy's name.
	Policy = "perch.delivery/policy"
	// Held annotates a workload that Perch, and not its user, has paused.
	Held = "perch.delivery/held"
	// Failed annotates a held StatefulSet or DaemonSet with the generation that Perch will not release. Argo CD's health check reads it.
	Failed = "perch.delivery/failed"
	// Places annotates a held StatefulSet or DaemonSet with the ordinals or nodes that its candidate has.
	Places = "perch.delivery/places"
	// Placed annotates a pod that was created in a held StatefulSet or DaemonSet with the version that it was given.
	Placed = "perch.delivery/placed"
	// Occupies labels the pods of a held DaemonSet that has maxSurge. The API server lets no second pod start on their nodes.
	Occupies = "perch.delivery/occupies"
	// Nudged annotates a held StatefulSet or DaemonSet with when Perch last made its controller try again to create a pod.
	Nudged = "perch.delivery/nudged"
	// ProgressDeadline is a user's annotation on a StatefulSet or DaemonSet: how long a new pod may take to become available.
	ProgressDeadline = "perch.delivery/progress-deadline"
	// Guard labels a candidate ReplicaSet or Service that may have traffic. While the label is there, the API server
	// refuses to delete or orphan the object.
	Guard = "perch.delivery/guard"
	// Traffic annotates a Service or route with how to undo Perch's edit.
	Traffic = "perch.delivery/traffic"
	// Config annotates a pod template with the identity of its tracked configuration.
	Config = "perch.delivery/config"
	// Frozen annotates a ReplicaSet whose template points at copies of its configuration.
	Frozen = "perch.delivery/frozen-config"
	// CopyOf annotates a copy of a ConfigMap or Secret with the original's name.
	CopyOf = "perch.delivery/copy-of"
	// Track, set to "false" on a ConfigMap or Secret, keeps it out of every release.
	Track = "perch.delivery/track"
	// Destinations annotates a Secret with the hosts to which JSON queries may send it.
	Destinations = "perch.delivery/destinations"
	// Standing labels a candidate Service that stays between runs, because a user's route names it.
	Standing = "perch.delivery/standing"
	// Probe annotates a dry-run request that checks whether the hold webhook is working.
	Probe = "perch.delivery/probe"

	// Finalizer keeps a policy, and an active run, until their edits of Services and routes are undone.
	Finalizer = "perch.delivery/restore"
	// FieldManager is the name under which the controller writes.
	FieldManager = "perch-controller"
)
