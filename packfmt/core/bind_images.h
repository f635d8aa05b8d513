// The module's functions for images. It is a part of binding.c.
#pragma once

#include "loan.h"

#include "jpeg/progressive.h"
#include "render/batch.h"

// For a dict whose keys are those of a TypedDict in _native.pyi.
static bool parse_dict(PyObject *dict, const char *format, char **names, ...) {
    PyObject *no_arguments = PyErr_Occurred() ? NULL : PyTuple_New(0);
    va_list results;
    va_start(results, names);
    bool is_parsed = no_arguments && PyArg_VaParseTupleAndKeywords(no_arguments, dict, format, names, results);
    va_end(results);
    Py_XDECREF(no_arguments);
    return is_parsed;
}

// A converter for PyArg_ParseTuple, from a dtype's number and the channels.
static int to_pixel_type(PyObject *pair, void *type) {
    int dtype, channels;
    if (!PyArg_Parse(pair, "(ii)", &dtype, &channels))
        return 0;
    if (dtype < 0 || dtype >= DTYPE_COUNT || channels < 1 || channels > MOST_CHANNELS) {
        refuse("there is no such type of pixel");
        return 0;
    }
    *(PixelType *)type = (PixelType){dtype, channels};
    return 1;
}

// `stored` is a sequence of bytes and views, or one array of all pixels.
static void borrow_stored(Loan *loan, PyObject *stored, PyObject *tables, Py_ssize_t count, Image *images) {
    bool is_array = PyObject_CheckBuffer(stored);
    const Py_buffer *pixels = is_array ? borrow_buffer(loan, stored, PyBUF_SIMPLE) : NULL;
    const Bytes *files = is_array ? NULL : borrow_bytes(loan, stored, count);
    const Bytes *seek_tables = tables == Py_None ? NULL : borrow_bytes(loan, tables, count);
    for (Py_ssize_t at = 0; at < count && !PyErr_Occurred(); at++) {
        size_t each = pixels ? pixels->len / count : 0;
        images[at].stored = files ? files[at] : (Bytes){(uint8_t *)pixels->buf + at * each, each};
        if (seek_tables)
            images[at].seek_table = seek_tables[at];
    }
}

// Each frame is a tuple of three planes, and each plane a tuple of its rows and their stride.
static void borrow_frames(Loan *loan, PyObject *frames, Py_ssize_t count, Image *images) {
    for (Py_ssize_t at = 0; at < count && !PyErr_Occurred(); at++) {
        PyObject *frame = PySequence_GetItem(frames, at), *rows[3];
        long long strides[3];
        if (frame &&
            PyArg_Parse(frame, "((OL)(OL)(OL))", &rows[0], &strides[0], &rows[1], &strides[1], &rows[2], &strides[2])) {
            for (int number = 0; number < 3; number++) {
                const Py_buffer *view = borrow_buffer(loan, rows[number], PyBUF_SIMPLE);
                if (view)
                    images[at].frame[number] = (FramePlane){{view->buf, view->len}, strides[number]};
            }
        }
        Py_XDECREF(frame);
    }
}

// `video` is a tuple: whether each packet is a key frame, the picks, their order, and FFmpeg's addresses.
static void borrow_stream(Loan *loan, PyObject *sequence, PyObject *video, Batch *batch) {
    PyObject *is_key, *picks, *order, *addresses;
    if (PyErr_Occurred() || !PyArg_Parse(video, "(OOOO)", &is_key, &picks, &order, &addresses))
        return;
    Py_ssize_t count = PyObject_Length(sequence);
    const Bytes *packets = borrow_bytes(loan, sequence, count);
    const Ffmpeg *ffmpeg = borrow_numbers(loan, addresses, FFMPEG_FUNCTIONS, 1);
    batch->stream = (Stream){ffmpeg, packets, borrow_array(loan, is_key, count, 1, 1, PyBUF_SIMPLE), count};
    batch->picks = borrow_numbers(loan, picks, batch->count, 1);
    batch->order = borrow_numbers(loan, order, batch->count, 1);
}

static void *borrow_images(Loan *loan, PyObject *dict, Batch *batch) {
    static char *names[] = {"stored", "seek_tables", "sizes",    "orientations", "backgrounds", "originals",
                            "form",   "type",        "inflater", "video",        NULL};
    PyObject *stored, *tables, *size_array, *orientation_array, *background_array, *originals, *video;
    unsigned long long addresses[3];
    int form;
    PixelType type;
    if (!parse_dict(dict, "OOOOOOiO&(KKK)O", names, &stored, &tables, &size_array, &orientation_array,
                    &background_array, &originals, &form, to_pixel_type, &type, &addresses[0], &addresses[1],
                    &addresses[2], &video))
        return NULL;
    if (form < IMAGE_FILE || form > RUNS)
        return refuse("there is no such form of image");
    batch->inflater = (Inflater){(void *)addresses[0], (void *)addresses[1], (void *)addresses[2]};
    Py_ssize_t count = batch->count = PyObject_Length(size_array);
    const int64_t *sizes = borrow_numbers(loan, size_array, count, 2);
    const int64_t *orientations = borrow_numbers(loan, orientation_array, count, 1);
    const int64_t *backgrounds = borrow_numbers(loan, background_array, count, 1);
    batch->originals = borrow_numbers(loan, originals, count, 1);
    Image *images = borrow_zeros(loan, count, sizeof(Image));
    for (Py_ssize_t at = 0; images && at < count; at++) {
        images[at] = (Image){.form = form, .type = type, .height = sizes[2 * at], .width = sizes[2 * at + 1]};
        images[at].orientation = orientations[at];
        images[at].background = backgrounds[at];
    }
    if (form == VIDEO_FRAME && video != Py_None)
        borrow_stream(loan, stored, video, batch);
    else if (form == VIDEO_FRAME)
        borrow_frames(loan, stored, count, images);
    else
        borrow_stored(loan, stored, tables, count, images);
    batch->images = images;
    return images;
}

static bool is_valid_format(Content content, int channels, int item_size, bool has_lookup_table) {
    if (item_size != 1 && item_size != 2 && item_size != 4 && item_size != 8)
        return false;
    if (content == COLOURS)
        return (channels == 1 || channels == 3) && has_lookup_table == (item_size > 1);
    return !has_lookup_table && channels >= 1 && channels <= (content == IDS ? 1 : MOST_CHANNELS);
}

static void *borrow_output(Loan *loan, PyObject *dict, Content content, Py_ssize_t count, Output *output) {
    static char *names[] = {"pixels",   "shape",    "lookup_table",  "places", "sizes",         "regions", "turns",
                            "clips",    "matrices", "resized_first", "pads",   "interpolation", "fill",    "ops",
                            "op_count", NULL};
    PyObject *out, *lookup_table, *places, *sizes, *regions, *turns, *clips, *matrices, *fill, *ops;
    int place_count, height, width, channels, item_size, resized_first, pads, interpolation, op_count;
    if (!parse_dict(dict, "O(iiiii)OOOOOOOppiOOi", names, &out, &place_count, &height, &width, &channels, &item_size,
                    &lookup_table, &places, &sizes, &regions, &turns, &clips, &matrices, &resized_first, &pads,
                    &interpolation, &fill, &ops, &op_count))
        return NULL;
    if (height < 1 || width < 1 || height > MOST_PIXELS / width || interpolation < NEAREST || interpolation > LANCZOS ||
        op_count < 0 || !is_valid_format(content, channels, item_size, lookup_table != Py_None))
        return refuse("the shape or the interpolation is not valid");
    Target *target = &output->target;
    *target = (Target){height, width, resized_first, pads, interpolation, {content, channels, item_size, NULL}, NULL};
    if (lookup_table != Py_None)
        target->format.lookup_table = borrow_array(loan, lookup_table, 256 * channels, item_size, 1, PyBUF_SIMPLE);
    target->fill = borrow_array(loan, fill, 1, content == COLOURS ? 3 : pixel_size(&target->format), 1, PyBUF_SIMPLE);
    output->place_count = place_count;
    output->op_count = op_count;
    output->places = borrow_numbers(loan, places, count, 1);
    output->regions = borrow_numbers(loan, regions, count, 4);
    output->sizes = borrow_numbers(loan, sizes, count, 2);
    output->turns = borrow_array(loan, turns, count, 3, 1, PyBUF_SIMPLE);
    output->clips = clips == Py_None ? NULL : borrow_numbers(loan, clips, count, 4);
    output->matrices = matrices == Py_None ? NULL : borrow_numbers(loan, matrices, count, 6);
    output->ops = op_count ? borrow_array(loan, ops, count, op_count * sizeof(Op), 8, PyBUF_SIMPLE) : NULL;
    return output->out = borrow_array(loan, out, place_count, result_size(target), 1, PyBUF_WRITABLE);
}

static PyObject *render(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Kernels *kernels;
    PyObject *images, *dicts;
    int content;
    if (!PyArg_ParseTuple(arguments, "O&OiO!", to_kernels, &kernels, &images, &content, &PyTuple_Type, &dicts))
        return NULL;
    if (content < COLOURS || content > IDS)
        return refuse("there is no such content");
    Loan loan = {0};
    Batch batch = {.output_count = PyTuple_Size(dicts)};
    borrow_images(&loan, images, &batch);
    bool *is_done = borrow_zeros(&loan, batch.count, sizeof(bool));
    Output *outputs = borrow_zeros(&loan, batch.output_count, sizeof(Output));
    for (size_t at = 0; at < batch.output_count && !PyErr_Occurred(); at++)
        borrow_output(&loan, PyTuple_GetItem(dicts, at), content, batch.count, &outputs[at]);
    if (PyErr_Occurred())
        return give_back(&loan, NULL);
    batch.outputs = outputs;
    PyThreadState *thread = PyEval_SaveThread();
    render_batch(kernels, &batch, is_done);
    PyEval_RestoreThread(thread);
    return give_back(&loan, failed_places(is_done, batch.count));
}

// The bytes that were made in `memory`, which is freed. None if they could not be made.
static PyObject *bytes_or_none(Status status, Bytes made, Scratch *memory) {
    PyObject *result;
    if (status == DONE)
        result = PyBytes_FromStringAndSize((const char *)made.data, made.size);
    else
        result = status == NO_MEMORY ? PyErr_NoMemory() : Py_NewRef(Py_None);
    free(memory->data);
    return result;
}

static PyObject *made_from_file(Status make(Bytes, Scratch *, Bytes *), PyObject *file) {
    Loan loan = {0};
    const Py_buffer *view = borrow_buffer(&loan, file, PyBUF_SIMPLE);
    if (!view)
        return give_back(&loan, NULL);
    Scratch memory = {0};
    Bytes made = {0};
    PyThreadState *thread = PyEval_SaveThread();
    Status status = make((Bytes){view->buf, view->len}, &memory, &made);
    PyEval_RestoreThread(thread);
    return give_back(&loan, bytes_or_none(status, made, &memory));
}

static PyObject *seek_table(PyObject *Py_UNUSED(module), PyObject *file) {
    return made_from_file(make_seek_table, file);
}

static PyObject *baseline(PyObject *Py_UNUSED(module), PyObject *file) { return made_from_file(make_baseline, file); }

static PyObject *tiles(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *pixels;
    int height, width;
    Raster raster = {0};
    if (!PyArg_ParseTuple(arguments, "O(ii)O&", &pixels, &height, &width, to_pixel_type, &raster.type))
        return NULL;
    if (height < 1 || width < 1 || height > MOST_PIXELS / width)
        return refuse("the size is not valid");
    Loan loan = {0};
    raster.stride = size_of(raster.type) * width;
    if (!(raster.pixels = borrow_array(&loan, pixels, height, raster.stride, 1, PyBUF_SIMPLE)))
        return give_back(&loan, NULL);
    Scratch memory = {0};
    Bytes made = {0};
    PyThreadState *thread = PyEval_SaveThread();
    Status status = encode_tiles(&raster, height, width, &memory, &made);
    PyEval_RestoreThread(thread);
    return give_back(&loan, bytes_or_none(status, made, &memory));
}
