package keys

const (
	// Rehearse annotates a policy with the limit of the rehearsal that is wanted, such as "3m". Removing it ends the rehearsal.
	Rehearse = "perch.delivery/rehearse"
	// Temporary annotates a policy that was created only for a rehearsal. It releases nothing, and deletes itself.
	Temporary = "perch.delivery/temporary"
	// Rehearsal labels a rehearsal's run, and annotates its pods.
	Rehearsal = "perch.delivery/rehearsal"
)
