"""The back end for aiecc: a core's main function as the body of an `aie.core`."""
