//! A mark in a stream, which the host or another stream can wait for.

use std::ptr;

use cust::sys::{CUevent, CUevent_flags, CUstream};

use super::context::Current;
use super::{call, check, functions};
use crate::error::Error;

/// One that was never recorded counts as reached.
pub struct Event(CUevent);

// SAFETY: the driver is thread-safe.
unsafe impl Send for Event {}

impl Event {
    pub fn new(_: &Current) -> Result<Self, Error> {
        Self::with(CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// One that also notes when it is reached.
    pub fn timed(_: &Current) -> Result<Self, Error> {
        Self::with(CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn with(flags: CUevent_flags) -> Result<Self, Error> {
        let mut event = ptr::null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuEventCreate(&mut event, flags as u32)) }.map(|()| Self(event))
    }

    /// Moves the mark to the end of the work that `stream` has queued.
    ///
    /// # Safety
    /// The stream must be valid, and in the event's context.
    pub unsafe fn record(&self, stream: CUstream) -> Result<(), Error> {
        // SAFETY: the caller's.
        unsafe { call!(cuEventRecord(self.0, stream)) }
    }

    /// Holds back the later work of `follower` until `leader` has done what it has queued.
    ///
    /// # Safety
    /// As for [`Event::record`], for both streams.
    pub unsafe fn order(&self, leader: CUstream, follower: CUstream) -> Result<(), Error> {
        // SAFETY: the caller's.
        unsafe { self.record(leader).and_then(|()| call!(cuStreamWaitEvent(follower, self.0, 0))) }
    }

    /// Whether the mark has been reached.
    pub fn is_reached(&self) -> Result<bool, Error> {
        const NOT_READY: u32 = 600;
        // SAFETY: the event is valid.
        match unsafe { functions::cuEventQuery(self.0) } {
            NOT_READY => Ok(false),
            code => check("cuEventQuery", code).map(|()| true),
        }
    }

    /// Waits until the mark is reached.
    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the event is valid.
        unsafe { call!(cuEventSynchronize(self.0)) }
    }

    /// The seconds from `start` to this mark. Both must be timed, and reached.
    pub fn seconds_since(&self, start: &Self) -> Result<f64, Error> {
        let mut milliseconds = 0.0;
        // SAFETY: the driver writes one number.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, start.0, self.0)) }?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the driver keeps the event for as long as queued work needs it.
        drop(unsafe { call!(cuEventDestroy_v2(self.0)) });
    }
}
