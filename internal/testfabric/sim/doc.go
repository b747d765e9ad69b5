// Package sim holds what the tests of package ib and of its engine share: a simulated subnet that runs in simulated
// time, processes on its nodes, and the registrations that they make. Only tests import it.
package sim
