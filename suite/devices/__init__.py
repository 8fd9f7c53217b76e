"""Runs lowered models on another machine, for --device. Imports no torch and no NumPy.

    child --ssh--> agent --pipe--> harness, with the framework's device program

The *child* is the process on the host that checks one pair, and the *worker* is the process that watches it.
The *device program* is the framework's own file of functions that load and run a model on the device.
A *turn* is the time for which one child has the device to itself.

A child opens a connection of its own when it has a model to run, and closes it before it judges the outputs.
So the death of either side ends the other, and no state outlives a pair.

These run on the host:

    spec        checks the value of --device
    connection  starts a process on the device, and exchanges files and calls with it
    asking      asks a device what it is
    fit         says whether that device can run what the host compiles
    turns       gives a child its turn on the device, and runs a job again if the device was lost

These are sent to the device as source. They use only the standard library, on Linux and on Windows:

    agent       waits for the device to be free, watches the process, and removes its files
    harness     is that process, which calls the functions of the framework's device program
"""
