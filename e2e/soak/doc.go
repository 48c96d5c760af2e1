// Package soak releases many services at once in the lab, under load, while Perch and what it depends on keep failing.
// Its test has the build tag soak: run make soak-lab.
package soak
