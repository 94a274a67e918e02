"""The fastest use of emlearn: its generated C for all states, in one CPython extension.

emlearn's own Python wrapper starts a process for each sample. This module needs a C compiler and
Python's headers.
"""

import importlib.util
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from string import Template

import numpy as np

from benchmarks.speed.inputs import convert_to_sklearn
from tactum.recognition.library import Library

with np.errstate():  # importing emlearn makes NumPy raise on underflow
    import emlearn

C_FLAGS = ["-O3", "-march=native", "-ffast-math", "-fno-finite-math-only"]  # for its INFINITY
EXTENSION = Template("""
#include <Python.h>
#include <numpy/arrayobject.h>
$models
static PyObject *score(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    PyArrayObject *samples = (PyArrayObject *)arguments[0];
    const float *sample = PyArray_DATA(samples);
    float *scores = PyArray_DATA((PyArrayObject *)arguments[1]);
    float scratch[$gaussians];
    npy_intp rows = PyArray_NDIM(samples) == 2 ? PyArray_DIM(samples, 0) : 1;
    for (; rows--; sample += $features, scores += $states) {
        $calls
    }
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"score", (PyCFunction)score, METH_FASTCALL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "peer", NULL, -1, methods};
PyMODINIT_FUNC PyInit_peer(void) { return PyModule_Create(&definition); }
""")


def compile_emlearn(library: Library):
    """Compile and return `score(samples, out)`, which writes each state's log-likelihood to `out`.

    `samples` is one float32 sample or a 2-D array of them. `out` is float32, in nats.
    """
    models = list(map(convert_to_sklearn, library.marginals))
    gaussians, features = models[0].means_.shape
    source = EXTENSION.substitute(
        models="\n".join(
            emlearn.convert(model).save(name=f"s{n}") for n, model in enumerate(models)
        ),
        calls="\n".join(
            f"s{n}_score(sample, {features}, scratch, scores + {n});" for n in range(len(models))
        ),
        gaussians=gaussians,
        features=features,
        states=len(models),
    )
    includes = [sysconfig.get_path("include"), np.get_include(), emlearn.includedir]
    with tempfile.TemporaryDirectory() as directory:
        binary = Path(directory) / "peer.so"
        command = ["cc", *C_FLAGS, "-w", "-shared", "-fPIC", "-fvisibility=hidden", "-xc", "-"]
        command += [*(f"-I{path}" for path in includes), "-o", str(binary), "-lm"]
        subprocess.run(command, input=source, text=True, check=True)
        return importlib.util.module_from_spec(
            importlib.util.spec_from_file_location("peer", binary)
        ).score
